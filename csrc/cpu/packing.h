// Moving a slice between the caller's tensors and scratch. The temporal factor is applied on the way.
#pragma once

#include "../common/score_rules.h"
#include "slice.h"

namespace {

template <WeaverScore score>
using Rule = weaver::Rule<score, VectorMath>;

template <WeaverScore score>
constexpr bool kUsesNorms = score == kTanimoto || score == kCosine;

// Step i of each node goes to columns [i * width, (i + 1) * width) of `to`, whose row 0 is the first of `nodes`.
void read_nodes(const Slice& slice, Matrix to, const WeaverTensor& x, Range nodes, i64 steps, i64 width) {
  if (steps == 1)
    return slice.visit(x, 0, [&](auto rows) { copy_rows<true>(to, rows.from(nodes.begin), nodes.size(), width); });
  for (i64 row = 0; row < nodes.size(); ++row) store(to[row] + padded(steps * width) - kLanes, Vec{});
  for (i64 step = 0; step < steps; ++step)
    slice.visit(x, step,
                [&](auto rows) { copy_rows(to.from(0, step * width), rows.from(nodes.begin), nodes.size(), width); });
}

void write_nodes(const Slice& slice, const WeaverTensor& x, Matrix from, Range nodes, i64 steps, i64 width) {
  for (i64 step = 0; step < steps; ++step)
    slice.visit(x, step,
                [&](auto rows) { copy_rows(rows.from(nodes.begin), from.from(0, step * width), nodes.size(), width); });
}

// An absent key's row becomes zeros, whatever it held. Row 0 is the first of `keys`.
WEAVER_INLINE void clear_absent(const Slice& slice, Matrix rows, Range keys, i64 width) {
  if (!slice.plan.present.data) return;
  for (i64 key = keys.begin; key < keys.end; ++key)
    if (!slice.has(key))
      for (i64 column = 0; column < width; column += kLanes)
        store(rows[key - keys.begin] + column, Vec{}, width - column);
}

template <WeaverScore score>
void pack_side(const Slice& slice, const Side& side, const WeaverTensor& x, Range nodes) {
  const Plan& plan = slice.plan;
  read_nodes(slice, side.rows.from(nodes.begin), x, nodes, 1, plan.depth);
  if (&side == &slice.shared.key) clear_absent(slice, side.rows.from(nodes.begin), nodes, plan.depth);
  if constexpr (kUsesNorms<score>)
    for_blocks(nodes, kLanes, [&](Range block) {
      const Matrix rows = side.rows.from(block.begin);
      const Vec squared_norms = row_dots(rows, rows, block.size(), plan.depth);
      store(side.terms + block.begin, Rule<score>::norm_term(squared_norms, float(plan.eps)));
    });
}

// Adds the part of the gradient that came through the norms.
template <WeaverScore score>
void unpack_side_gradient(const Slice& slice, const WeaverTensor& x, const Side& side, Range nodes) {
  if (!x.data) return;
  const i64 depth = slice.plan.depth;
  if constexpr (kUsesNorms<score>)
    for (i64 node = nodes.begin; node < nodes.end; ++node)
      for (i64 column = 0; column < depth; column += kLanes) {
        float* gradient = side.d_rows[node] + column;
        store(gradient, load(gradient) + 2 * side.d_norms[node] * load(side.rows[node] + column));
      }
  write_nodes(slice, x, side.d_rows.from(nodes.begin), nodes, 1, depth);
}

// A stage holds a few nodes with one row per step, so that the temporal step is a matrix product.
WEAVER_INLINE Matrix stage_nodes(Matrix stage, i64 step, i64 width) { return {stage[step], width}; }

// (steps, out_steps), as a tile's rows are keys.
WEAVER_INLINE Matrix temporal_factor(const Slice& slice) { return slice.steps.tile.weights; }

void stage_v(const Slice& slice, Range nodes) {
  const Plan& plan = slice.plan;
  for (i64 step = 0; step < plan.steps; ++step) {
    const Matrix to = stage_nodes(slice.local.v_stage, step, plan.width);
    slice.visit(plan.v, step, [&](auto rows) { copy_rows(to, rows.from(nodes.begin), nodes.size(), plan.width); });
    clear_absent(slice, to, nodes, plan.width);
  }
}

// u = temporal @ v.
void pack_values(const Slice& slice, Range nodes) {
  const Plan& plan = slice.plan;
  const ThreadScratch& local = slice.local;
  const Matrix u = slice.shared.u;
  if (!plan.temporal) {
    read_nodes(slice, u.from(nodes.begin), plan.v, nodes, plan.steps, plan.width);
    return clear_absent(slice, u.from(nodes.begin), nodes, plan.columns);
  }
  for_blocks(nodes, plan.stage_nodes, [&](Range block) {
    stage_v(slice, block);
    multiply<kTransposed>(local.u_stage, temporal_factor(slice), local.v_stage,
                          {plan.out_steps, block.size() * plan.width, plan.steps});
    for (i64 node = block.begin; node < block.end; ++node) store(u[node] + padded(plan.columns) - kLanes, Vec{});
    for (i64 step = 0; step < plan.out_steps; ++step)
      copy_rows(u.from(block.begin, step * plan.width), stage_nodes(local.u_stage, step, plan.width), block.size(),
                plan.width);
  });
}

// This thread's part of the sum over nodes that is the temporal factor's gradient.
WEAVER_INLINE Matrix own_d_temporal(const Slice& slice) {
  return slice.shared.d_temporal.from(slice.team.rank * slice.plan.steps);
}

// d_v = temporal^T @ d_u and d_temporal += d_u @ v^T.
void unpack_value_gradients(const Slice& slice, Range nodes) {
  const Matrix d_u = slice.shared.d_u.from(nodes.begin);
  const Plan& plan = slice.plan;
  const ThreadScratch& local = slice.local;
  if (!plan.temporal) return write_nodes(slice, plan.d_v, d_u, nodes, plan.steps, plan.width);
  const Matrix part = own_d_temporal(slice);
  clear(part.data, plan.steps * part.stride);
  for_blocks(nodes, plan.stage_nodes, [&](Range block) {
    const i64 length = block.size() * plan.width;
    for (i64 step = 0; step < plan.out_steps; ++step)
      copy_rows(stage_nodes(local.u_stage, step, plan.width), d_u.from(block.begin - nodes.begin, step * plan.width),
                block.size(), plan.width);
    stage_v(slice, block);
    transpose(local.u_stage_transposed, local.u_stage, plan.out_steps, length);
    multiply<kAsIs>(part, local.v_stage, local.u_stage_transposed, {plan.steps, plan.out_steps, length}, true);
    multiply<kAsIs>(local.v_stage, temporal_factor(slice), local.u_stage, {plan.steps, length, plan.out_steps});
    for (i64 step = 0; step < plan.steps; ++step)
      slice.visit(plan.d_v, step, [&](auto rows) {
        copy_rows(rows.from(block.begin), stage_nodes(local.v_stage, step, plan.width), block.size(), plan.width);
      });
  });
}

}  // namespace
