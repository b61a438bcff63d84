// A slice is one (batch, slice, head). It is packed into float32 scratch, worked on there, and unpacked.
#pragma once

#include "plan.h"

namespace {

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

struct Side {    // the queries, or the keys
  Matrix rows;   // (nodes, depth)
  float* terms;  // each row's Rule::norm_term
  Matrix d_rows;
  float* d_norms;  // the gradient of each squared norm

  Side(Arena& arena, const Plan& plan, i64 nodes)
      : rows(arena.matrix(!plan.in_place * nodes, plan.depth)),
        terms(arena.floats(nodes)),
        d_rows(arena.matrix(!plan.in_place * plan.backward * nodes, plan.depth)),
        d_norms(arena.floats(plan.backward * nodes)) {}
};

struct TeamScratch {
  Side query, key;
  Matrix k_by_columns, k_by_rows;  // the keys, paired either way
  Matrix u, d_u;                   // (keys, columns). Gathering is done with u before it needs d_u, so they are one.
  Matrix d_out;                    // (queries, columns); where a gathered forward pass puts `out`
  Matrix d_temporal;               // (threads * steps, out_steps): each member's part of the sum
  float *edge_weights, *edge_grads;
  float* edge_terms;  // the gradient of the key's squared norm
  float* edge_bias;   // the bias, with absent keys removed

  TeamScratch(Arena& arena, const Plan& plan)
      : query(arena, plan, plan.queries),
        key(arena, plan, plan.keys),
        k_by_columns(arena.matrix(plan.paired * plan.keys, plan.depth)),
        k_by_rows(arena.matrix(plan.paired * plan.backward * divide_up(plan.keys, 2), plan.depth)),
        u(arena.matrix(!plan.in_place * plan.keys, plan.columns)),
        d_u(plan.gathered ? u : arena.matrix(plan.backward * plan.keys, plan.columns)),
        d_out(arena.matrix((!plan.in_place && (plan.backward || plan.gathered)) * plan.queries, plan.columns)),
        d_temporal(arena.matrix(plan.backward * plan.temporal * plan.threads * plan.steps, plan.out_steps)),
        edge_weights(arena.floats(plan.gathered * plan.backward * plan.mask.edges)),
        edge_grads(arena.floats(plan.gathered * plan.backward * plan.mask.edges)),
        edge_terms(arena.floats(plan.gathered * plan.backward * (plan.score != kSoftmax) * plan.mask.edges)),
        edge_bias(arena.floats((plan.gathered && plan.present.data) * plan.mask.edges)) {}
};

constexpr i64 kBundleEdges = 1024;  // a bundle takes no further node once it has so many

struct ThreadScratch {
  Matrix q_transposed, d_out_transposed;  // (depth or columns, query_block)
  Matrix weights, grads;                  // tiles: (key_block, query_block)
  Matrix grads_by_rows;                   // paired
  Matrix out;                             // (query_block, columns)
  Matrix block_rows;                      // (query_block, depth)
  Matrix v_stage, u_stage;                // (steps or out_steps, stage_nodes * width)
  Matrix u_stage_transposed;
  uint32_t* allowed;  // a word for each row of a tile
  Matrix bundle;      // four rows, each with a number for every edge of a bundle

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
        allowed((uint32_t*)arena.floats(plan.key_block)),
        bundle(arena.matrix(4 * plan.gathered, kBundleEdges + plan.keys)) {}
};

// Each thread works out the temporal factor for itself.
struct StepScratch {
  const Plan& plan;
  TeamScratch sides;
  ThreadScratch tile;

  StepScratch(Arena& arena, const Plan& plan) : plan(plan), sides(arena, plan), tile(arena, plan) {}
};

struct Slice {
  const Plan& plan;
  Team team;
  const TeamScratch& shared;
  const ThreadScratch& local;
  const StepScratch& steps;
  const WeaverPairs& d_bias;  // what this thread adds to
  Lookahead* ahead;
  Place place;

  WEAVER_INLINE Slice at(i64 position) const {
    return {plan, team, shared, local, steps, d_bias, ahead, plan.place(position)};
  }

  // Calls f with this slice's nodes of a tensor at one step, as Rows of the problem's dtype.
  template <class F>
  WEAVER_INLINE void visit(const WeaverTensor& x, i64 step, F f) const {
    const i64 offset = place.offset_in(x) + step * x.step;
    if (plan.dtype == kFloat32) f(Rows<float>{(float*)x.data + offset, x.node});
    else if (plan.dtype == kBFloat16) f(Rows<BFloat16>{(BFloat16*)x.data + offset, x.node});
    else f(Rows<Float16>{(Float16*)x.data + offset, x.node});
  }

  WEAVER_INLINE Matrix part_of(const WeaverPairs& x) const { return {x.data + place.offset_in(x), x.query}; }

  WEAVER_INLINE bool has(i64 key) const {
    const WeaverPresent& x = plan.present;
    return !x.data || x.data[place.batch * x.batch + place.slice * x.slice + key * x.node];
  }

  // The number of its first query, among those of all slices.
  WEAVER_INLINE i64 first_row() const {
    return ((place.batch * plan.slices + place.slice) * plan.heads + place.head) * plan.queries;
  }
  WEAVER_INLINE float* log_sum_exp() const { return plan.log_sum_exp + first_row(); }
};

}  // namespace
