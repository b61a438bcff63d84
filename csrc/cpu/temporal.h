// The temporal factor and its gradient: one tile of `Plan::over_steps`, in the thread's own scratch.
#pragma once

#include "tiled.h"

namespace {

WEAVER_INLINE Slice over_steps(const Slice& slice) {
  const StepScratch& steps = slice.steps;
  return {steps.plan, {0, 1}, steps.sides, steps.tile, steps, steps.plan.d_bias, slice.ahead, slice.place};
}

template <WeaverScore score>
void compute_temporal_factor(const Slice& spatial) {
  const Slice slice = over_steps(spatial);
  const Tile tile{slice, {0, slice.plan.queries}, {0, slice.plan.keys}};
  pack_side<score>(slice, slice.shared.query, slice.plan.q, tile.queries);
  pack_side<score>(slice, slice.shared.key, slice.plan.k, tile.keys);
  prepare_queries(slice, tile.queries);
  tile.compute_dots();
  if constexpr (score == kSoftmax) tile.softmax_forward();
  else tile.apply_rule<score, false>();
  scale_rows(slice.local.weights, tile.keys.size(), tile.queries.size(), spatial.plan.out_scale);
}

// The team's first member adds up everyone's part of the factor's gradient, and writes those of q_t and k_t.
template <WeaverScore score>
void differentiate_temporal_factor(const Slice& spatial) {
  spatial.team.wait();
  if (spatial.team.rank > 0) return;
  const Slice slice = over_steps(spatial);
  const Tile tile{slice, {0, slice.plan.queries}, {0, slice.plan.keys}};
  const Side &query = slice.shared.query, &key = slice.shared.key;
  const i64 rows = tile.keys.size();
  for (i64 row = 0; row < rows; ++row)
    for (i64 lane = 0; lane < tile.queries.size(); lane += kLanes) {
      Vec sum{};
      for (int rank = 0; rank < spatial.team.size; ++rank)
        sum += load(spatial.shared.d_temporal[rank * rows + row] + lane);
      store(slice.local.grads[row] + lane, sum * float(spatial.plan.out_scale));
    }
  clear_side(query, tile.queries), clear_side(key, tile.keys);
  tile.compute_dots();
  if constexpr (score == kSoftmax) tile.softmax_backward(nullptr);
  else tile.apply_rule<score, true>();
  add_side_gradients(tile);
  unpack_side_gradient<score>(slice, slice.plan.d_q, query, tile.queries);
  unpack_side_gradient<score>(slice, slice.plan.d_k, key, tile.keys);
}

}  // namespace
