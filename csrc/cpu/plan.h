// What follows from a problem's sizes: its family, its tiles, and how threads divide it.
#pragma once

#include "../common/problem.h"
#include "gemm.h"

namespace {

struct Range {
  i64 begin, end;
  i64 size() const { return end - begin; }
};

// Calls f on consecutive pieces of at most `size`.
template <class F>
WEAVER_INLINE void for_blocks(Range range, i64 size, F f) {
  for (i64 begin = range.begin; begin < range.end; begin += size) f(Range{begin, smaller(begin + size, range.end)});
}

// The threads that share a slice: one, or all of them.
struct Team {
  int rank, size;

  // Part `part` of `size` nearly equal ones, cut at multiples of `unit`. Any empty parts come last.
  WEAVER_INLINE Range share(i64 count, i64 unit, int part) const {
    if (size == 1) return {0, count};
    const i64 units = divide_up(count, unit);
    const auto start = [&](i64 i) { return smaller(count, unit * (i * (units / size) + smaller(i, units % size))); };
    return {start(part), start(part + 1)};
  }
  WEAVER_INLINE Range share(i64 count) const { return share(count, kLanes, rank); }

  WEAVER_INLINE void wait() const {
    if (size == 1) return;
#ifdef _OPENMP
#pragma omp barrier
#endif
  }
};

// A slice is one (batch, slice, head).
struct Place {
  i64 batch, slice, head;

  template <class Strides>
  WEAVER_INLINE i64 offset_in(const Strides& x) const {
    return batch * x.batch + slice * x.slice + head * x.head;
  }

  // With these as the sizes of the axes:
  WEAVER_INLINE i64 count() const { return batch * slice * head; }
  WEAVER_INLINE Place locate(i64 index) const { return {index / head / slice, index / head % slice, index % head}; }
};

struct Plan : WeaverProblem {
  static constexpr i64 kKeysPerTile = 256;
  static constexpr i64 kCacheFloats = 400'000;          // a slice's inputs, from where the second cache no longer helps
  static constexpr i64 kLastCacheFloats = 2'000'000;    // of one thread's data, from where the last cache overflows
  static constexpr i64 kGatherCost = 3;                 // of a pair, against its cost in a tile
  static constexpr double kWorkWorthThreads = 200'000;  // multiply-adds; less is done before a second thread has woken

  bool scores_only, backward, temporal, is_short, gathered, paired;
  bool plain;                  // no bias, presence, causal pairs, dropout or weights
  bool outgrows_cache;         // gathered from memory, so it prefetches within a slice, and not the next one
  bool in_place;               // gathered straight from the caller's tensors and into them, with nothing packed
  bool streams_results;        // they would only push the packed values out of the last cache
  i64 columns;                 // of u and out: out_steps * width
  i64 query_block, key_block;  // of a tile, whose rows are keys and whose lanes are queries
  i64 stage_nodes;             // how many nodes pass through the temporal step at once

  double pairs;         // that are visited in a slice
  float rows_per_work;  // the pace of the Lookahead; 0 for none

  int threads = 1;
  // The slices of a group follow each other in one team. `groups` and `members` multiply to all slices on each axis.
  Place groups, members{1, 1, 1};
  bool copies_d_bias = false;  // whether each thread sums into a copy of its own

  explicit Plan(const WeaverProblem& problem) : WeaverProblem(problem), groups{batch, slices, heads} {
    scores_only = pass == kScoresForward || pass == kScoresBackward;
    backward = pass == kAttentionBackward || pass == kScoresBackward;
    if (scores_only) {  // The score is symmetric. With the roles swapped, a tile's rows are the output's.
      queries = problem.keys, q = problem.k, d_q = problem.d_k;
      keys = problem.queries, k = problem.q, d_k = problem.d_q;
    }
    if (backward) weights.data = nullptr;
    else d_weights.data = d_bias.data = nullptr;
    temporal = temporal_depth > 0;
    plain = !(bias.data || present.data || causal_pairs || seed || has_weights());
    const bool one_step = !scores_only && score == kSoftmax && !temporal && steps == 1;
    is_short = one_step && !mask.row_offsets && queries == keys && keys <= kLanes;
    gathered =
        mask.row_offsets && (!mask.key_bits || mask.edges * kGatherCost < queries * keys || bias.data || has_weights());
    columns = out_steps * width;
    outgrows_cache = gathered && (queries + keys) * (depth + columns) > kCacheFloats;
    in_place = outgrows_cache && one_step && dtype == kFloat32 && !present.data && smaller(depth, width) >= kLanes;
    streams_results = outgrows_cache && !in_place && dtype == kFloat32 &&
                      groups.count() * smaller(queries, keys) * columns > kLastCacheFloats;
    // Small tiles do not repay the pairing. In few dimensions a gradient's terms cancel, and need all their digits.
    paired = kHasPairs && dtype == kBFloat16 && !gathered && keys >= 32 && depth >= 8;
    query_block = smaller(scores_only ? 128 : 64, padded(queries));
    const i64 tiles = has_weights() ? 1 : divide_up(keys, scores_only ? 36 : kKeysPerTile);
    key_block = tiles <= 1 ? keys : divide_up(keys, tiles * kMostRows) * kMostRows;
    if (gathered) key_block = 0;
    stage_nodes = larger(1, 256 / larger(1, width));
    pairs = gathered ? mask.edges : double(queries) * keys;

    // The rows that a slice reads and writes, and its multiply-adds in vectors. The last rows should come a little
    // early.
    const i64 rows = (1 + backward) * (queries + keys + steps * keys) + out_steps * queries;
    const double work =
        pairs * ((1 + backward) * (vectors_for(columns) + vectors_for(depth)) + backward * vectors_for(depth));
    const bool stays_in_cache = rows * width < (1 << 20) && !outgrows_cache;
    rows_per_work = stays_in_cache && !scores_only && work > 0 ? 1.1 * rows / work : 0;
  }

  // Slices that share a bias add to the same gradient, which must happen in a fixed order. Copies of it keep the slices
  // in their usual order, but may take no more room than the inputs; otherwise such slices become a group.
  void divide_among(int available) {
    const i64 all = groups.count();
    threads = all * (pairs + keys * steps) * (depth + columns) < kWorkWorthThreads ? 1 : available;
    if (!d_bias.data) return;
    const Place bias_slices = distinct_slices(d_bias);
    if (threads == 1 || bias_slices.count() == all) return;
    copies_d_bias = threads * bias_slices.count() * pairs <= all * (queries + keys) * (depth + columns) ||
                    (bias_slices.count() < threads && !shareable());
    if (copies_d_bias) return;
    groups = bias_slices;
    members = {batch / groups.batch, slices / groups.slice, heads / groups.head};
  }

  Place distinct_slices(const WeaverPairs& x) const {
    return {x.batch ? batch : 1, x.slice ? slices : 1, x.head ? heads : 1};
  }

  // Of the slice that is visited in that position.
  WEAVER_INLINE Place place(i64 position) const {
    if (members.count() == 1) return groups.locate(position);
    const Place group = groups.locate(position / members.count()), member = members.locate(position % members.count());
    return {group.batch + member.batch, group.slice + member.slice, group.head + member.head};
  }

  // The temporal factor is a score matrix too, whose nodes are the steps. It is one tile.
  Plan over_steps() const {
    WeaverProblem problem{};
    problem.pass = pass, problem.dtype = dtype, problem.score = score, problem.eps = eps;
    if (temporal) {
      problem.queries = out_steps, problem.keys = steps, problem.depth = temporal_depth;
      problem.causal_pairs = causal_steps, problem.logit_scale = 1 / __builtin_sqrt(temporal_depth);
      problem.q = q_t, problem.k = k_t, problem.d_q = d_q_t, problem.d_k = d_k_t;
    }
    Plan plan(problem);
    plan.query_block = padded(plan.queries), plan.key_block = plan.keys, plan.paired = false;
    return plan;
  }

  bool mixes_steps() const { return temporal && steps * out_steps > 1; }
  bool has_weights() const { return weights.data || d_weights.data; }
  // Softmax then needs nothing saved by the forward pass.
  bool whole_rows() const { return gathered || keys <= key_block; }
  // Smaller slices are left to one thread each. So are tiles of whole rows, as a team divides the keys.
  bool shareable() const { return keys > kKeysPerTile && (gathered || !whole_rows()); }
  bool crowds_cache() const {
    return outgrows_cache && !in_place && shareable() && (queries + keys) * columns > kLastCacheFloats;
  }
};

}  // namespace
