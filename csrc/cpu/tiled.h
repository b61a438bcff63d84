// The tiled family: every pair is visited, and its score lives only in a tile.
#pragma once

#include "tile.h"
#include "values.h"

namespace {

// No later key is allowed to any of these queries. It is at least 1, so that a first tile sets the output.
WEAVER_INLINE i64 live_keys(const Slice& slice, Range queries) {
  const Plan& plan = slice.plan;
  if (plan.has_weights()) return plan.keys;
  i64 end = plan.causal_pairs ? smaller(plan.keys, queries.end) : plan.keys;
  while (end > 1 && !slice.has(end - 1)) --end;
  return end;
}

// Readies a block of packed queries for the products below.
void prepare_queries(const Slice& slice, Range queries) {
  const Plan& plan = slice.plan;
  const Matrix q = slice.shared.query.rows.from(queries.begin), transposed = slice.local.q_transposed;
  transpose(transposed, q, queries.size(), plan.depth);
  if (!(kHasPairs && plan.paired)) return;
  pair_rows(transposed, transposed, plan.depth, queries.size());
  if (plan.backward) pair_rows(slice.local.block_rows, q, queries.size(), plan.depth);
}

// The same for keys and their values, where products are paired.
void pair_keys(const Slice& slice, Range keys) {
  const Plan& plan = slice.plan;
  const Matrix k = slice.shared.key.rows.from(keys.begin), u = slice.shared.u.from(keys.begin);
  pair_columns(slice.shared.k_by_columns.from(keys.begin), k, keys.size(), plan.depth);
  if (!plan.backward) return pair_rows(row_pairs(u), u, keys.size(), plan.columns);
  pair_rows(slice.shared.k_by_rows.from(keys.begin / 2), k, keys.size(), plan.depth);
  pair_columns(u, u, keys.size(), plan.columns);
}

// Softmax over keys that arrive a tile at a time. The weights stay unnormalised until the last.
class RunningSoftmax {
  Vec top_[kMostQueries / kLanes], sum_[kMostQueries / kLanes];

  static WEAVER_INLINE void scale_outputs(const Slice& slice, i64 lane, i64 queries, Vec factors) {
    const Matrix out = slice.local.out.from(lane);
    const i64 columns = slice.plan.columns;
    for (i64 i = 0; i < smaller(kLanes, queries - lane); ++i) scale_row(out[i], columns, factors[i]);
  }

 public:
  template <bool with_outputs>
  WEAVER_INLINE void add(const Tile& tile) {
    const bool first = tile.keys.begin == 0;
    if (tile.slice.plan.bias.data) tile.bias_logits();
    for (i64 lane = 0, v = 0; lane < tile.queries.size(); lane += kLanes, ++v) {
      const Vec top = tile.to_logits(lane, first ? splat(kLowest) : top_[v]);
      Vec sum = tile.exponentiate(lane, top);
      if (!first) {
        const Vec shrink = power_of_two(top_[v] - top);
        if constexpr (with_outputs) scale_outputs(tile.slice, lane, tile.queries.size(), shrink);
        sum += sum_[v] * shrink;
      }
      top_[v] = top, sum_[v] = sum;
    }
    if (with_outputs && tile.slice.plan.seed) tile.drop(tile.slice.local.weights);
  }

  WEAVER_INLINE void finish(const Slice& slice, Range queries) {
    for (i64 lane = 0, v = 0; lane < queries.size(); lane += kLanes, ++v) {
      scale_outputs(slice, lane, queries.size(), reciprocal_or_zero(sum_[v]));
      if (slice.plan.whole_rows()) continue;
      Vec saved{};
      for (int i = 0; i < kLanes; ++i) saved[i] = sum_[v][i] == 0 ? 0 : top_[v][i] + __builtin_log2f(sum_[v][i]);
      store(slice.log_sum_exp() + queries.begin + lane, saved, queries.size() - lane);
    }
  }

  WEAVER_INLINE void report(RowTotals& totals, i64 queries) const {
    for (i64 lane = 0, v = 0; lane < queries; lane += kLanes, ++v)
      store(totals.offsets + lane, top_[v]), store(totals.normalisers + lane, reciprocal_or_zero(sum_[v]));
  }
};

// A bias such as -1e9 on a whole row leaves the saved logarithm no digits for the sum, which is then taken again.
void find_row_totals(RowTotals& totals, const Slice& slice, Range queries) {
  constexpr float kLargestExact = 256;
  const Plan& plan = slice.plan;
  const Matrix d_out = slice.shared.d_out.from(queries.begin), out = slice.local.out;
  read_nodes(slice, out, plan.out, queries, plan.out_steps, plan.width);
  for (i64 lane = 0; lane < queries.size(); lane += kLanes) {
    const i64 rest = queries.size() - lane;
    store(totals.mean_grads + lane, row_dots(d_out.from(lane), out.from(lane), rest, plan.columns));
    store(totals.offsets + lane, load(slice.log_sum_exp() + queries.begin + lane, rest));
    store(totals.normalisers + lane, splat(1));
  }
  bool exact = true;
  for (i64 i = 0; plan.bias.data && i < queries.size(); ++i)
    exact &= __builtin_fabsf(totals.offsets[i]) < kLargestExact;
  if (exact) return;
  RunningSoftmax softmax;
  for_blocks({0, live_keys(slice, queries)}, plan.key_block, [&](Range keys) {
    const Tile tile{slice, queries, keys};
    tile.compute_dots();
    softmax.add<false>(tile);
  });
  softmax.report(totals, queries.size());
}

template <WeaverScore score>
void tiled_forward(const Slice& slice) {
  const Plan& plan = slice.plan;
  const Matrix weights = slice.local.weights, out = slice.local.out;
  for_blocks(slice.team.share(plan.queries), plan.query_block, [&](Range queries) {
    prepare_queries(slice, queries);
    RunningSoftmax softmax;
    for_blocks({0, live_keys(slice, queries)}, plan.key_block, [&](Range keys) {
      const Tile tile{slice, queries, keys};
      tile.compute_dots();
      if constexpr (score != kSoftmax) tile.apply_rule<score, false>();
      else if (plan.has_weights()) tile.softmax_forward();
      else softmax.add<true>(tile);
      const Matrix u = slice.shared.u.from(keys.begin);
      const Extent extent{queries.size(), plan.columns, keys.size()};
      if (kHasPairs && plan.paired) {
        pair_rows(row_pairs(weights), weights, keys.size(), queries.size());
        multiply<kTransposed, kPairs>(out, row_pairs(weights), row_pairs(u), extent, keys.begin > 0, slice.ahead);
      } else {
        multiply<kTransposed>(out, weights, u, extent, keys.begin > 0, slice.ahead);
      }
    });
    if (score == kSoftmax && !plan.has_weights()) softmax.finish(slice, queries);
    write_nodes(slice, plan.out, out, queries, plan.out_steps, plan.width);
  });
}

WEAVER_INLINE void clear_side(const Side& side, Range nodes) {
  clear(side.d_rows[nodes.begin], nodes.size() * side.d_rows.stride);
  clear(side.d_norms + nodes.begin, nodes.size());
}

// One pass gives the gradients of both sides. Each member of the team keeps its own keys and takes every share of the
// queries in turn, so no two ever add to the same sum, and the order of the sums is fixed.
template <class F>
WEAVER_INLINE void for_backward_blocks(const Slice& slice, F f) {
  const Plan& plan = slice.plan;
  const Team team = slice.team;
  const Range keys = team.share(plan.keys);
  clear_side(slice.shared.query, team.share(plan.queries));
  clear_side(slice.shared.key, keys);
  clear(slice.shared.d_u[keys.begin], keys.size() * slice.shared.d_u.stride);
  for (int turn = 0; turn < team.size; ++turn) {
    for_blocks(team.share(plan.queries, kLanes, (team.rank + turn) % team.size), plan.query_block, [&](Range queries) {
      prepare_queries(slice, queries);
      f(queries, keys);
    });
    team.wait();
  }
}

// From the dots' gradients in `grads`.
void add_side_gradients(const Tile& tile) {
  const auto [slice, queries, keys] = tile;
  const TeamScratch& shared = slice.shared;
  const Matrix d_q = shared.query.d_rows.from(queries.begin), d_k = shared.key.d_rows.from(keys.begin);
  const Matrix grads = slice.local.grads, by_rows = slice.local.grads_by_rows;
  const Extent of_d_q{queries.size(), slice.plan.depth, keys.size()},
      of_d_k{keys.size(), slice.plan.depth, queries.size()};
  const bool paired = kHasPairs && slice.plan.paired;
  if (slice.plan.d_q.data && paired) {
    pair_rows(by_rows, grads, keys.size(), queries.size());
    multiply<kTransposed, kPairs>(d_q, by_rows, shared.k_by_rows.from(keys.begin / 2), of_d_q, true, slice.ahead);
  } else if (slice.plan.d_q.data) {
    multiply<kTransposed>(d_q, grads, shared.key.rows.from(keys.begin), of_d_q, true, slice.ahead);
  }
  if (slice.plan.d_k.data && paired) {
    pair_columns(grads, grads, keys.size(), queries.size());
    multiply<kAsIs, kPairs>(d_k, grads, slice.local.block_rows, of_d_k, true, slice.ahead);
  } else if (slice.plan.d_k.data) {
    multiply<kAsIs>(d_k, grads, shared.query.rows.from(queries.begin), of_d_k, true, slice.ahead);
  }
}

template <WeaverScore score>
void tiled_backward(const Slice& slice) {
  const Plan& plan = slice.plan;
  const ThreadScratch& local = slice.local;
  const bool paired = kHasPairs && plan.paired;
  for_backward_blocks(slice, [&](Range queries, Range own_keys) {
    own_keys.end = smaller(own_keys.end, live_keys(slice, queries));
    if (own_keys.size() <= 0) return;
    const Matrix d_out = slice.shared.d_out.from(queries.begin);
    transpose(local.d_out_transposed, d_out, queries.size(), plan.columns);
    RowTotals totals;
    if (score == kSoftmax && !plan.whole_rows()) find_row_totals(totals, slice, queries);
    if (paired) {
      pair_rows(local.d_out_transposed, local.d_out_transposed, plan.columns, queries.size());
      pair_rows(local.out, d_out, queries.size(), plan.columns);
    }
    for_blocks(own_keys, plan.key_block, [&](Range keys) {
      const Tile tile{slice, queries, keys};
      const Matrix u = slice.shared.u.from(keys.begin), d_u = slice.shared.d_u.from(keys.begin);
      const Extent of_grads{keys.size(), queries.size(), plan.columns},
          of_d_u{keys.size(), plan.columns, queries.size()};
      if (paired) multiply<kAsIs, kPairs>(local.grads, u, local.d_out_transposed, of_grads, false, slice.ahead);
      else multiply<kAsIs>(local.grads, u, local.d_out_transposed, of_grads, false, slice.ahead);
      tile.compute_dots();
      if constexpr (score == kSoftmax) tile.softmax_backward(plan.whole_rows() ? nullptr : &totals);
      else tile.apply_rule<score, true>();
      add_side_gradients(tile);
      if (paired) {
        pair_columns(local.weights, local.weights, keys.size(), queries.size());
        multiply<kAsIs, kPairs>(d_u, local.weights, local.out, of_d_u, true, slice.ahead);
      } else {
        multiply<kAsIs>(d_u, local.weights, d_out, of_d_u, true, slice.ahead);
      }
    });
  });
}

// Lists the next tile's part of the scores or of their gradient, to be fetched during this tile's products.
void look_ahead_in(const WeaverTensor& scores, const Tile& tile) {
  const Slice& slice = tile.slice;
  const Range queries = tile.queries, keys = tile.keys;
  const i64 rows = smaller(keys.size(), slice.plan.keys - keys.end);
  const i64 products = slice.plan.backward ? 3 : 1;
  slice.ahead->restart(1.2f / (products * vectors_for(queries.size()) * slice.plan.depth));
  slice.visit(scores, 0, [&](auto all) {
    constexpr i64 kSize = sizeof *all.data;
    slice.ahead->add(
        {(const char*)(all[keys.end] + queries.begin), 1, 0, rows, all.stride * kSize, queries.size() * kSize});
  });
}

// The score stage alone, written out.
void scores_forward(const Slice& slice) {
  const Plan& plan = slice.plan;
  for_blocks({0, plan.queries}, plan.query_block, [&](Range queries) {
    prepare_queries(slice, queries);
    for_blocks(slice.team.share(plan.keys), plan.key_block, [&](Range keys) {
      const Tile tile{slice, queries, keys};
      look_ahead_in(plan.out, tile);
      tile.compute_dots();
      tile.apply_rule<kTanimoto, false>();
      slice.visit(plan.out, 0, [&](auto out) {
        copy_rows(out.from(keys.begin, queries.begin), slice.local.weights, keys.size(), queries.size());
      });
    });
  });
}

void scores_backward(const Slice& slice) {
  for_backward_blocks(slice, [&](Range queries, Range own_keys) {
    for_blocks(own_keys, slice.plan.key_block, [&](Range keys) {
      const Tile tile{slice, queries, keys};
      slice.visit(slice.plan.d_out, 0, [&](auto d_out) {
        copy_rows<true>(slice.local.grads, d_out.from(keys.begin, queries.begin), keys.size(), queries.size());
      });
      look_ahead_in(slice.plan.d_out, tile);
      tile.compute_dots();
      tile.apply_rule<kTanimoto, true>();
      add_side_gradients(tile);
    });
  });
}

}  // namespace
