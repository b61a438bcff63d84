// The gathered family: only allowed pairs are visited, by rows and then by columns. A vector's lanes are edges.
//
// Each stage runs over a block of rows before the next begins, which lets the processor overlap their short chains.
#pragma once

#include "tile.h"

namespace {

WEAVER_INLINE Range edges_of(const int32_t* offsets, i64 node) { return {offsets[node], offsets[node + 1]}; }

// dots[edge] = by_query[query].by_key[key], for every edge of these queries.
void edge_dots(const Slice& slice, float* dots, Range queries, Matrix by_query, Matrix by_key, i64 width) {
  const int32_t *offsets = slice.plan.mask.row_offsets, *keys = slice.plan.mask.keys;
  for_panels<2 * kPanelVectors>(width, [&](auto vectors, i64 column) {
    constexpr int kVectors = decltype(vectors)::value;
    const Matrix panel = by_key.from(0, column);
    for (i64 query = queries.begin; query < queries.end; ++query) {
      Vec own[kVectors];
      WEAVER_UNROLL
      for (int v = 0; v < kVectors; ++v) own[v] = load(by_query[query] + column + v * kLanes);
      for (i64 edge = offsets[query], end = offsets[query + 1]; edge < end; edge += kLanes) {
        const i64 count = smaller(kLanes, end - edge);
        slice.ahead->advance(count * kVectors);
        const Vec sums = row_sums(count, [&](i64 i) WEAVER_INLINE_LAMBDA {
          const float* other = panel[keys[edge + smaller(i, count - 1)]];
          Vec sum = own[0] * load(other);
          WEAVER_UNROLL
          for (int v = 1; v < kVectors; ++v) sum += own[v] * load(other + v * kLanes);
          return sum;
        });
        store(dots + edge, column ? load(dots + edge, count) + sums : sums, count);
      }
    }
  });
}

// to[node - nodes.begin] = sum over the node's edges of weights[edge] * from[other end].
template <bool by_column>
void weighted_sums(const Slice& slice, Matrix to, Range nodes, const float* weights, Matrix from, i64 width) {
  const WeaverMask& mask = slice.plan.mask;
  const int32_t* offsets = by_column ? mask.column_offsets : mask.row_offsets;
  const int32_t *others = by_column ? mask.queries : mask.keys, *positions = mask.positions;
  for (i64 node = nodes.begin; node < nodes.end; ++node) {
    const Range edges = edges_of(offsets, node);
    slice.ahead->advance(edges.size() * vectors_for(width));
    for_panels<2 * kPanelVectors>(width, [&](auto vectors, i64 column) {
      constexpr int kVectors = decltype(vectors)::value;
      Vec sums[kVectors] = {};
      for (i64 edge = edges.begin; edge < edges.end; ++edge) {
        const float weight = weights[by_column ? positions[edge] : edge], *row = from[others[edge]] + column;
        WEAVER_UNROLL
        for (int v = 0; v < kVectors; ++v) sums[v] += weight * load(row + v * kLanes);
      }
      WEAVER_UNROLL
      for (int v = 0; v < kVectors; ++v) store(to[node - nodes.begin] + column + v * kLanes, sums[v]);
    });
  }
}

// One row's dots become softmax weights. Going backward, the weights' gradients also become the dots'.
template <bool backward>
WEAVER_INLINE void softmax_row(float* weights, float* grads, i64 count, float logit_scale) {
  const auto logits = [&](i64 i) {
    return where(first_lanes(count - i), load(weights + i, count - i) * (logit_scale * kLog2E), splat(-kInfinity));
  };
  if (count == 0) return;
  // The first vector, which is usually the only one, stays in a register.
  const Vec first_logits = logits(0);
  Vec top = maximum(splat(kLowest), first_logits);
  for (i64 i = kLanes; i < count; i += kLanes) top = maximum(top, logits(i));
  top = lane_maximum(top);

  const Vec first = power_of_two(first_logits - top);
  Vec sum = first, mean_grad = backward ? first * load(grads, count) : Vec{};
  for (i64 i = kLanes; i < count; i += kLanes) {
    const Vec weight = power_of_two(logits(i) - top);
    store(weights + i, weight, count - i);
    sum += weight;
    if constexpr (backward) mean_grad += weight * load(grads + i, count - i);
  }
  const Vec normaliser = reciprocal_or_zero(lane_sum(sum));
  if constexpr (backward) mean_grad = lane_sum(mean_grad) * normaliser;
  for (i64 i = 0; i < count; i += kLanes) {
    const Vec weight = (i ? load(weights + i, count - i) : first) * normaliser;
    if constexpr (backward)
      store(grads + i, weight * logit_scale * (load(grads + i, count - i) - mean_grad), count - i);
    store(weights + i, weight, count - i);
  }
}

// The same for a signed score. `edge_terms` holds each key's norm term, and going backward receives its gradient.
template <WeaverScore score, bool backward>
WEAVER_INLINE void signed_row(const Slice& slice, i64 query, Range row) {
  const TeamScratch& shared = slice.shared;
  Vec d_query_norm{};
  for_blocks(row, kLanes, [&](Range edges) {
    const i64 count = edges.size();
    float *weights = shared.edge_weights + edges.begin, *terms = shared.edge_terms + edges.begin;
    const auto pair = Rule<score>::evaluate(load(weights, count), splat(shared.query.terms[query]), load(terms, count),
                                            float(slice.plan.logit_scale));
    store(weights, pair.score, count);
    if constexpr (backward) {
      const Vec grad = load(shared.edge_grads + edges.begin, count);
      store(shared.edge_grads + edges.begin, grad * pair.d_dot, count);
      store(terms, grad * pair.d_key_norm, count);
      d_query_norm += grad * pair.d_query_norm;
    }
  });
  if constexpr (backward) shared.query.d_norms[query] = lane_sum(d_query_norm)[0];
}

template <WeaverScore score, bool backward>
void edge_scores(const Slice& slice, Range queries) {
  const Plan& plan = slice.plan;
  const WeaverMask& mask = plan.mask;
  const TeamScratch& shared = slice.shared;
  if constexpr (kUsesNorms<score>)
    for (i64 edge = mask.row_offsets[queries.begin]; edge < mask.row_offsets[queries.end]; ++edge)
      shared.edge_terms[edge] = shared.key.terms[mask.keys[edge]];
  edge_dots(slice, shared.edge_weights, queries, shared.query.rows, shared.key.rows, plan.depth);
  if constexpr (backward) edge_dots(slice, shared.edge_grads, queries, shared.d_out, shared.u, plan.columns);
  // Rows far apart follow each other, since a load waits for any recent partial store within its vector's reach.
  constexpr i64 kPasses = 8;
  for (i64 pass = 0; pass < kPasses; ++pass)
    for (i64 query = queries.begin + pass; query < queries.end; query += kPasses) {
      const Range row = edges_of(mask.row_offsets, query);
      if constexpr (score == kSoftmax)
        softmax_row<backward>(shared.edge_weights + row.begin, shared.edge_grads + row.begin, row.size(),
                              plan.logit_scale);
      else signed_row<score, backward>(slice, query, row);
    }
}

template <WeaverScore score>
void gathered_forward(const Slice& slice) {
  const Plan& plan = slice.plan;
  for_blocks(slice.team.share(plan.queries), plan.query_block, [&](Range queries) {
    edge_scores<score, false>(slice, queries);
    weighted_sums<false>(slice, slice.local.out, queries, slice.shared.edge_weights, slice.shared.u, plan.columns);
    write_nodes(slice, plan.out, slice.local.out, queries, plan.out_steps, plan.width);
    if constexpr (score == kSoftmax) __builtin_memset(slice.log_sum_exp() + queries.begin, 0, 4 * queries.size());
  });
}

// Each block of gradients is finished and written out at once, so it never leaves the cache.
template <WeaverScore score>
void gathered_backward(const Slice& slice) {
  const Plan& plan = slice.plan;
  const WeaverMask& mask = plan.mask;
  const TeamScratch& shared = slice.shared;
  const Side &query = shared.query, &key = shared.key;
  const Matrix d_rows = slice.local.block_rows, d_u = slice.local.out;
  for_blocks(slice.team.share(plan.queries), plan.query_block, [&](Range queries) {
    edge_scores<score, true>(slice, queries);
    weighted_sums<false>(slice, d_rows, queries, shared.edge_grads, key.rows, plan.depth);
    unpack_side_gradient<score>(slice, plan.d_q, query, d_rows, queries);
  });
  slice.team.wait();
  for_blocks(slice.team.share(plan.keys), plan.query_block, [&](Range keys) {
    if constexpr (kUsesNorms<score>)
      for (i64 node = keys.begin; node < keys.end; ++node) {
        const Range column = edges_of(mask.column_offsets, node);
        float sum = 0;
        for (i64 edge = column.begin; edge < column.end; ++edge) sum += shared.edge_terms[mask.positions[edge]];
        key.d_norms[node] = sum;
      }
    weighted_sums<true>(slice, d_rows, keys, shared.edge_grads, query.rows, plan.depth);
    unpack_side_gradient<score>(slice, plan.d_k, key, d_rows, keys);
    weighted_sums<true>(slice, d_u, keys, shared.edge_weights, shared.d_out, plan.columns);
    unpack_value_gradients(slice, d_u, keys);
  });
}

}  // namespace
