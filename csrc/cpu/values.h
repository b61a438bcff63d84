// From v to u, and from u's gradient to those of v and of the temporal factor.
#pragma once

#include "packing.h"

namespace {

// (steps, out_steps), as a tile's rows are keys.
WEAVER_INLINE Matrix temporal_factor(const Slice& slice) { return slice.steps.tile.weights; }

// This thread's part of the sum over nodes that is the temporal factor's gradient.
WEAVER_INLINE Matrix own_d_temporal(const Slice& slice) {
  return slice.shared.d_temporal.from(slice.team.rank * slice.plan.steps);
}

// A stage holds a few nodes with one row per step, so that the temporal step is a matrix product.
WEAVER_INLINE Matrix stage_nodes(Matrix stage, i64 step, i64 width) { return {stage[step], width}; }

void stage_v(const Slice& slice, Range nodes) {
  const Plan& plan = slice.plan;
  for (i64 step = 0; step < plan.steps; ++step) {
    const Matrix to = stage_nodes(slice.local.v_stage, step, plan.width);
    read_step(slice, to, plan.v, step, nodes, plan.width);
    clear_absent(slice, to, nodes, plan.width);
  }
}

// u = temporal @ v.
void pack_values(const Slice& slice, Matrix all_u, Range nodes) {
  const Plan& plan = slice.plan;
  const ThreadScratch& local = slice.local;
  for_blocks(nodes, plan.stage_nodes, [&](Range block) {
    const Matrix u = all_u.from(block.begin - nodes.begin);
    if (!plan.mixes_steps()) {
      read_nodes(slice, u, plan.v, block, plan.steps, plan.width);
      clear_absent(slice, u, block, plan.columns);
      if (plan.temporal) scale_rows(u, block.size(), plan.width, temporal_factor(slice)[0][0]);
      return;
    }
    stage_v(slice, block);
    multiply<kTransposed>(local.u_stage, temporal_factor(slice), local.v_stage,
                          {plan.out_steps, block.size() * plan.width, plan.steps});
    clear_padding(u, block.size(), plan.columns);
    for (i64 step = 0; step < plan.out_steps; ++step)
      copy_block(slice, u.from(0, step * plan.width), stage_nodes(local.u_stage, step, plan.width), block.size(),
                 plan.width);
  });
}

// With one step each way, the factor is a number.
void unpack_scaled_gradients(const Slice& slice, Matrix all_d_u, Range nodes) {
  const Plan& plan = slice.plan;
  const Matrix v = slice.local.out;
  Vec sums{};
  for_blocks(nodes, kLanes, [&](Range block) {
    const Matrix d_u = all_d_u.from(block.begin - nodes.begin);
    read_nodes(slice, v, plan.v, block, 1, plan.width);
    clear_absent(slice, v, block, plan.width);
    sums += row_dots(v, d_u, block.size(), plan.width);
    scale_rows(d_u, block.size(), plan.width, temporal_factor(slice)[0][0]);
    write_nodes(slice, plan.d_v, d_u, block, 1, plan.width);
  });
  for (int lane = 0; lane < kLanes; ++lane) own_d_temporal(slice)[0][0] += sums[lane];
}

// d_v = temporal^T @ d_u and d_temporal += d_u @ v^T.
void unpack_value_gradients(const Slice& slice, Matrix d_u, Range nodes) {
  const Plan& plan = slice.plan;
  const ThreadScratch& local = slice.local;
  if (!plan.temporal) return write_nodes(slice, plan.d_v, d_u, nodes, plan.steps, plan.width);
  if (!plan.mixes_steps()) return unpack_scaled_gradients(slice, d_u, nodes);
  for_blocks(nodes, plan.stage_nodes, [&](Range block) {
    const i64 length = block.size() * plan.width;
    for (i64 step = 0; step < plan.out_steps; ++step)
      copy_block(slice, stage_nodes(local.u_stage, step, plan.width),
                 d_u.from(block.begin - nodes.begin, step * plan.width), block.size(), plan.width);
    stage_v(slice, block);
    transpose(local.u_stage_transposed, local.u_stage, plan.out_steps, length);
    multiply<kAsIs>(own_d_temporal(slice), local.v_stage, local.u_stage_transposed,
                    {plan.steps, plan.out_steps, length}, true);
    multiply<kAsIs>(local.v_stage, temporal_factor(slice), local.u_stage, {plan.steps, length, plan.out_steps});
    for (i64 step = 0; step < plan.steps; ++step)
      write_step(slice, plan.d_v, step, stage_nodes(local.v_stage, step, plan.width), block, plan.width);
  });
}

}  // namespace
