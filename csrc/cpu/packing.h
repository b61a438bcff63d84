// Moving a slice between the caller's tensors and scratch. Row 0 of a given matrix is for the first of the given nodes.
#pragma once

#include "../common/score_rules.h"
#include "slice.h"

namespace {

template <WeaverScore score>
using Rule = weaver::Rule<score, VectorMath>;

template <WeaverScore score>
constexpr bool kUsesNorms = score == kTanimoto || score == kCosine;

// Copies one step of a block of nodes. Blocks follow each other, in pieces too short for the processor to foresee.
template <class To, class From>
WEAVER_INLINE void copy_block(const Slice& slice, Rows<To> to, Rows<From> from, i64 nodes, i64 width) {
  if (slice.plan.outgrows_cache) copy_rows<false, true>(to, from, nodes, width, 2 * nodes);
  else copy_rows(to, from, nodes, width);
}

void read_step(const Slice& slice, Matrix to, const WeaverTensor& x, i64 step, Range nodes, i64 width) {
  slice.visit(x, step, [&](auto rows) { copy_block(slice, to, rows.from(nodes.begin), nodes.size(), width); });
}

void write_step(const Slice& slice, const WeaverTensor& x, i64 step, Matrix from, Range nodes, i64 width) {
  if (slice.plan.streams_results) {
    const Matrix to{(float*)x.data + slice.place.offset_in(x) + step * x.step, x.node};
    if (stream_rows(to.from(nodes.begin), from, nodes.size(), width, 2 * nodes.size())) return;
  }
  slice.visit(x, step, [&](auto rows) { copy_block(slice, rows.from(nodes.begin), from, nodes.size(), width); });
}

// Step i of each node goes to columns [i * width, (i + 1) * width), and zeros follow up to a whole vector.
void read_nodes(const Slice& slice, Matrix to, const WeaverTensor& x, Range nodes, i64 steps, i64 width) {
  if (steps == 1)
    return slice.visit(x, 0, [&](auto rows) { copy_rows<true>(to, rows.from(nodes.begin), nodes.size(), width); });
  clear_padding(to, nodes.size(), steps * width);
  for (i64 step = 0; step < steps; ++step) read_step(slice, to.from(0, step * width), x, step, nodes, width);
}

void write_nodes(const Slice& slice, const WeaverTensor& x, Matrix from, Range nodes, i64 steps, i64 width) {
  for (i64 step = 0; step < steps; ++step) write_step(slice, x, step, from.from(0, step * width), nodes, width);
}

// An absent key's row becomes zeros, whatever it held.
WEAVER_INLINE void clear_absent(const Slice& slice, Matrix rows, Range keys, i64 width) {
  if (!slice.plan.present.data) return;
  for (i64 row = 0; row < keys.size(); ++row)
    if (!slice.has(keys.begin + row))
      for (i64 column = 0; column < width; column += kLanes) store(rows[row] + column, Vec{}, width - column);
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

}  // namespace
