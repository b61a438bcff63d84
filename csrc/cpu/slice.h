// A slice is one (batch, slice, head). It is packed into float32 scratch, worked on there, and unpacked.
#pragma once

#include "../common/problem.h"
#include "gemm.h"

namespace {

constexpr float kLog2E = 1.44269504f;  // softmax works in base 2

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

// What follows from a problem's sizes.
struct Plan : WeaverProblem {
  static constexpr i64 kKeysPerTile = 256;
  // Per pair, gathering costs about this many times as much as a tile.
  static constexpr i64 kGatherCost = 3;

  bool scores_only, backward, temporal, is_short, gathered, paired;
  i64 columns;                 // of u and out: out_steps * width
  i64 query_block, key_block;  // of a tile, whose rows are keys and whose lanes are queries
  i64 stage_nodes;             // how many nodes pass through the temporal step at once

  double pairs;         // that are visited in a slice
  float rows_per_work;  // the pace of the Lookahead; 0 for none

  explicit Plan(const WeaverProblem& problem) : WeaverProblem(problem) {
    scores_only = pass == kScoresForward || pass == kScoresBackward;
    backward = pass == kAttentionBackward || pass == kScoresBackward;
    if (scores_only) {  // The score is symmetric. With the roles swapped, a tile's rows are the output's.
      queries = problem.keys, q = problem.k, d_q = problem.d_k;
      keys = problem.queries, k = problem.q, d_k = problem.d_q;
    }
    temporal = temporal_depth > 0;
    is_short = !scores_only && score == kSoftmax && !mask.row_offsets && !temporal && steps == 1 && queries == keys &&
               keys <= kLanes && !causal_pairs;
    gathered = mask.row_offsets && (!mask.key_bits || mask.edges * kGatherCost < queries * keys);
    columns = out_steps * width;
    // Small tiles do not repay the pairing. In few dimensions a gradient's terms cancel, and need all their digits.
    paired = kHasPairs && dtype == kBFloat16 && !gathered && keys >= 32 && depth >= 8;
    query_block = smaller(scores_only ? 128 : 64, padded(queries));
    const i64 tiles = divide_up(keys, scores_only ? 36 : kKeysPerTile);
    key_block = tiles <= 1 ? keys : divide_up(keys, tiles * kMostRows) * kMostRows;
    stage_nodes = larger(1, 256 / larger(1, width));
    pairs = gathered ? mask.edges : double(queries) * keys;

    // The rows that a slice reads and writes, and its multiply-adds in vectors. The last rows should come a little
    // early.
    const i64 rows = (1 + backward) * (queries + keys + steps * keys) + out_steps * queries;
    const double work =
        pairs * ((1 + backward) * (vectors_for(columns) + vectors_for(depth)) + backward * vectors_for(depth));
    const bool stays_in_cache = rows * width < (1 << 20);
    rows_per_work = stays_in_cache && !scores_only && work > 0 ? 1.1 * rows / work : 0;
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

  // Softmax then needs nothing saved by the forward pass.
  bool whole_rows() const { return gathered || keys <= key_block; }
  // Smaller slices are left to one thread each.
  bool shareable() const { return keys > kKeysPerTile; }
};

// Hands out pieces of one allocation; with a null start it only measures.
struct Arena {
  float* start;
  i64 used = 0;

  float* floats(i64 count) {
    float* piece = start ? start + used : nullptr;
    used += divide_up(count, 16) * 16;  // cache lines
    return piece;
  }
  Matrix matrix(i64 rows, i64 width) {
    // Rows a large power of two apart would share too few cache sets.
    const i64 stride = padded(width) + (padded(width) % 64 == 0 && padded(width) % 192 != 0 ? 16 : 0);
    return {floats(rows * stride), stride};
  }
};

struct Side {      // the queries, or the keys
  Matrix rows;     // (nodes, depth)
  float* terms;    // each row's Rule::norm_term
  Matrix d_rows;   // tiled only, like d_u
  float* d_norms;  // the gradient of each squared norm

  Side(Arena& arena, const Plan& plan, i64 nodes)
      : rows(arena.matrix(nodes, plan.depth)),
        terms(arena.floats(nodes)),
        d_rows(arena.matrix((plan.backward && !plan.gathered) * nodes, plan.depth)),
        d_norms(arena.floats(plan.backward * nodes)) {}
};

struct TeamScratch {
  Side query, key;
  Matrix k_by_columns, k_by_rows;                 // the keys, paired either way
  Matrix u, d_u, d_out;                           // (nodes, columns)
  float *edge_weights, *edge_grads, *edge_terms;  // gathered only
  Matrix d_temporal;                              // (threads * steps, out_steps): each member's part of the sum

  TeamScratch(Arena& arena, const Plan& plan, int threads)
      : query(arena, plan, plan.queries),
        key(arena, plan, plan.keys),
        k_by_columns(arena.matrix(plan.paired * plan.keys, plan.depth)),
        k_by_rows(arena.matrix(plan.paired * plan.backward * divide_up(plan.keys, 2), plan.depth)),
        u(arena.matrix(plan.keys, plan.columns)),
        d_u(arena.matrix((plan.backward && !plan.gathered) * plan.keys, plan.columns)),
        d_out(arena.matrix(plan.backward * plan.queries, plan.columns)),
        edge_weights(arena.floats(plan.gathered * plan.mask.edges)),
        edge_grads(arena.floats(plan.gathered * plan.backward * plan.mask.edges)),
        edge_terms(arena.floats(plan.gathered * (plan.score != kSoftmax) * plan.mask.edges)),
        d_temporal(arena.matrix(plan.backward * plan.temporal * threads * plan.steps, plan.out_steps)) {}
};

struct ThreadScratch {
  Matrix q_transposed, d_out_transposed;  // (depth or columns, query_block)
  Matrix weights, grads;                  // tiles: (key_block, query_block)
  Matrix grads_by_rows;                   // paired
  Matrix out;                             // (query_block, columns)
  Matrix block_rows;                      // (query_block, depth)
  Matrix v_stage, u_stage;                // (steps or out_steps, stage_nodes * width)
  Matrix u_stage_transposed;
  uint32_t* allowed;  // a word for each row of a tile

  ThreadScratch(Arena& arena, const Plan& plan)
      : q_transposed(arena.matrix(padded(plan.depth), plan.query_block)),
        d_out_transposed(arena.matrix(plan.backward * padded(plan.columns), plan.query_block)),
        weights(arena.matrix(plan.key_block, plan.query_block)),
        grads(arena.matrix(plan.backward * plan.key_block, plan.query_block)),
        grads_by_rows(arena.matrix(plan.paired * plan.backward * divide_up(plan.key_block, 2), plan.query_block)),
        out(arena.matrix(plan.query_block, plan.columns)),
        block_rows(arena.matrix(plan.query_block, plan.depth)),
        v_stage(arena.matrix(plan.steps, plan.stage_nodes * plan.width)),
        u_stage(arena.matrix(plan.out_steps, plan.stage_nodes * plan.width)),
        u_stage_transposed(arena.matrix(plan.backward * padded(plan.stage_nodes * plan.width), plan.out_steps)),
        allowed((uint32_t*)arena.floats(plan.key_block)) {}
};

// Each thread works out the temporal factor for itself.
struct StepScratch {
  const Plan& plan;
  TeamScratch sides;
  ThreadScratch tile;

  StepScratch(Arena& arena, const Plan& plan) : plan(plan), sides(arena, plan, 1), tile(arena, plan) {}
};

struct Slice {
  const Plan& plan;
  Team team;
  const TeamScratch& shared;
  const ThreadScratch& local;
  const StepScratch& steps;
  Lookahead* ahead;
  i64 index, batch, slice, head;

  // Calls f with this slice's nodes of a tensor at one step, as Rows of the problem's dtype.
  template <class F>
  WEAVER_INLINE void visit(const WeaverTensor& x, i64 step, F f) const {
    const i64 offset = batch * x.batch + slice * x.slice + head * x.head + step * x.step;
    if (plan.dtype == kFloat32) f(Rows<float>{(float*)x.data + offset, x.node});
    else if (plan.dtype == kBFloat16) f(Rows<BFloat16>{(BFloat16*)x.data + offset, x.node});
    else f(Rows<Float16>{(Float16*)x.data + offset, x.node});
  }

  float* log_sum_exp() const { return plan.log_sum_exp + index * plan.queries; }
};

}  // namespace
