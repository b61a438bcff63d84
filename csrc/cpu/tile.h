// The elementwise stages of a tile. Its rows are keys and its lanes queries, so that softmax sums run down columns.
#pragma once

#include "packing.h"

namespace {

constexpr float kLowest = -3.4e38f;  // a running maximum starts finite, so that -inf minus it is no NaN

struct Tile {
  const Slice& slice;
  Range queries, keys;

  // The local `weights` become q.k.
  void compute_dots() const {
    const Matrix dots = slice.local.weights, q = slice.local.q_transposed;
    const Extent extent{keys.size(), queries.size(), slice.plan.depth};
    if (kHasPairs && slice.plan.paired)
      multiply<kAsIs, kPairs>(dots, slice.shared.k_by_columns.from(keys.begin), q, extent, false, slice.ahead);
    else multiply<kAsIs>(dots, slice.shared.key.rows.from(keys.begin), q, extent, false, slice.ahead);
  }

  // Which of a vector of queries may attend to the key of each row.
  struct Allowed {
    const uint32_t* words;
    i64 stride;
    int shift;
    WEAVER_INLINE uint32_t operator[](i64 row) const { return words[row * stride] >> shift; }
  };

  WEAVER_INLINE Allowed allowed(i64 lane, Range rows) const {
    static constexpr uint32_t kAll = ~0u;
    const Plan& plan = slice.plan;
    const WeaverMask& mask = plan.mask;
    const i64 query = queries.begin + lane;
    Allowed by_mask{&kAll, 0, 0};
    if (mask.row_offsets)
      by_mask = {mask.key_bits + keys.begin * mask.key_words + query / 32, mask.key_words, int(query % 32)};
    if (!plan.causal_pairs) return by_mask;
    for (i64 row = rows.begin; row < rows.end; ++row)
      slice.local.allowed[row] = by_mask[row] & ~first_lanes(larger(0, keys.begin + row - query));
    return {slice.local.allowed, 1, 0};
  }

  // Dots become signed scores. Going backward, the scores' gradients in `grads` also become the dots'.
  template <WeaverScore score, bool backward>
  void apply_rule() const {
    const Matrix weights = slice.local.weights, grads = slice.local.grads;
    const Side &query = slice.shared.query, &key = slice.shared.key;
    const float logit_scale = slice.plan.logit_scale;
    for_blocks({0, keys.size()}, kLanes, [&](Range rows) {
      Vec d_key_norms[kLanes];
      if constexpr (backward) clear((float*)d_key_norms, kLanes * kLanes);
      const float* key_terms = key.terms + keys.begin;
      for (i64 lane = 0; lane < queries.size(); lane += kLanes) {
        const Allowed bits = allowed(lane, rows);
        const Vec query_term = load(query.terms + queries.begin + lane);
        Vec d_query_norm{};
        for (i64 row = rows.begin; row < rows.end; ++row) {
          const auto pair =
              Rule<score>::evaluate(load(weights[row] + lane), query_term, splat(key_terms[row]), logit_scale);
          const uint32_t kept = bits[row];
          store(weights[row] + lane, where(kept, pair.score, Vec{}));
          if constexpr (backward) {
            const Vec grad = where(kept, load(grads[row] + lane), Vec{});
            store(grads[row] + lane, grad * pair.d_dot);
            d_query_norm += grad * pair.d_query_norm;
            d_key_norms[row - rows.begin] += grad * pair.d_key_norm;
          }
        }
        float* total = query.d_norms + queries.begin + lane;
        if constexpr (backward && kUsesNorms<score>) store(total, load(total) + d_query_norm);
      }
      if constexpr (backward && kUsesNorms<score>) {
        float* total = key.d_norms + keys.begin + rows.begin;
        const Vec sums = row_sums(rows.size(), [&](i64 row) WEAVER_INLINE_LAMBDA { return d_key_norms[row]; });
        store(total, load(total, rows.size()) + sums, rows.size());
      }
    });
  }

  // One vector of queries' dots become base-2 logits, -inf where masked. Returns the larger of `top` and their maximum.
  WEAVER_INLINE Vec to_logits(i64 lane, Vec top) const {
    const Matrix column = slice.local.weights.from(0, lane);
    const Allowed bits = allowed(lane, {0, keys.size()});
    const float scale = slice.plan.logit_scale * kLog2E;
    for (i64 row = 0, rows = keys.size(); row < rows; ++row) {
      const Vec logit = where(bits[row], load(column[row]) * scale, splat(-kInfinity));
      store(column[row], logit);
      top = maximum(top, logit);
    }
    return top;
  }

  // Logits become 2^(logit - offset). Returns their sum.
  WEAVER_INLINE Vec exponentiate(i64 lane, Vec offset) const {
    const Matrix column = slice.local.weights.from(0, lane);
    Vec sum{};
    for (i64 row = 0, rows = keys.size(); row < rows; ++row) {
      const Vec weight = power_of_two(load(column[row]) - offset);
      store(column[row], weight);
      sum += weight;
    }
    return sum;
  }

  // Dots become softmax weights, and the weights' gradients become the dots'. A tile that holds whole rows normalises
  // itself, which is exact; otherwise it needs the saved normaliser and `mean_grads`, each query's d_out.out.
  void softmax_backward(const float* mean_grads) const {
    const float scale = slice.plan.logit_scale;
    const i64 rows = keys.size();
    for (i64 lane = 0; lane < queries.size(); lane += kLanes) {
      const Matrix weights = slice.local.weights.from(0, lane), grads = slice.local.grads.from(0, lane);
      const Vec top = to_logits(lane, splat(kLowest));
      Vec normaliser = splat(1), mean_grad{};
      if (slice.plan.whole_rows()) {
        normaliser = reciprocal_or_zero(exponentiate(lane, top));
        for (i64 row = 0; row < rows; ++row) mean_grad += load(weights[row]) * load(grads[row]);
        mean_grad *= normaliser;
      } else {
        exponentiate(lane, load(slice.log_sum_exp() + queries.begin + lane, queries.size() - lane));
        mean_grad = load(mean_grads + lane);
      }
      for (i64 row = 0; row < rows; ++row) {
        const Vec weight = load(weights[row]) * normaliser;
        store(weights[row], weight);
        store(grads[row], weight * scale * (load(grads[row]) - mean_grad));
      }
    }
  }
};

}  // namespace
