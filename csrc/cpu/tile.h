// The elementwise stages of a tile. Its rows are keys and its lanes queries, so that softmax sums run down columns.
#pragma once

#include "packing.h"
#include "softmax.h"

namespace {

constexpr i64 kMostQueries = 64;  // in an attention tile

// What softmax needs of whole rows, when a tile holds only a part: weight = 2^(logit - offset) * normaliser.
struct RowTotals {
  float offsets[kMostQueries], normalisers[kMostQueries];
  float mean_grads[kMostQueries];  // d_out.out
};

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
    if (!plan.present.data && !(plan.causal_pairs && keys.end - 1 > query)) return by_mask;
    const i64 last_open_row = plan.causal_pairs ? query - keys.begin : rows.end;
    for (i64 row = rows.begin; row < rows.end; ++row) {
      const uint32_t not_earlier = ~first_lanes(larger(0, row - last_open_row));
      slice.local.allowed[row] = by_mask[row] & not_earlier & -uint32_t(slice.has(keys.begin + row));
    }
    return {slice.local.allowed, 1, 0};
  }

  // tile = combine(tile, this tile's part of x).
  template <class Combine>
  WEAVER_INLINE void read_pairs(Matrix tile, const WeaverPairs& x, Combine combine) const {
    for_columns(slice.part_of(x).from(queries.begin, keys.begin), queries.size(), keys.size(),
                [&](i64 row, i64 lane, Vec pairs)
                    WEAVER_INLINE_LAMBDA { store(tile[row] + lane, combine(load(tile[row] + lane), pairs)); });
  }

  void add_pairs(Matrix tile, const WeaverPairs& x) const {
    read_pairs(tile, x, [](Vec own, Vec pairs) WEAVER_INLINE_LAMBDA { return own + pairs; });
  }

  template <bool add>
  void write_pairs(const WeaverPairs& x, Matrix tile) const {
    const Matrix to = slice.part_of(x).from(queries.begin, keys.begin);
    const i64 rows = keys.size();
    for_columns(tile, rows, queries.size(), [&](i64 query, i64 row, Vec pairs) WEAVER_INLINE_LAMBDA {
      store(to[query] + row, add ? load(to[query] + row, rows - row) + pairs : pairs, rows - row);
    });
  }

  // Multiplies by 0 where dropout drops a pair, and by its scale elsewhere.
  void drop(Matrix tile) const {
    const Dropout dropout(slice);
    for (i64 lane = 0; lane < queries.size(); lane += kLanes) {
      const Bits hashes = dropout.query_hashes(queries.begin + lane);
      for (i64 row = 0, rows = keys.size(); row < rows; ++row)
        store(tile[row] + lane, dropout.apply(load(tile[row] + lane), hashes, uint32_t(keys.begin + row)));
    }
  }

  // Dots become signed scores. Going backward, the scores' gradients in `grads` also become the dots'.
  template <WeaverScore score, bool backward>
  void apply_rule() const {
    const Matrix weights = slice.local.weights, grads = slice.local.grads;
    const Side &query = slice.shared.query, &key = slice.shared.key;
    const float logit_scale = slice.plan.logit_scale;
    if (backward && slice.d_bias.data) write_pairs<true>(slice.d_bias, grads);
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
    if (!slice.plan.bias.data) return;
    add_pairs(weights, slice.plan.bias);
    clear_absent(slice, weights, keys, padded(queries.size()));
  }

  // Comes before `to_logits`, and takes its scaling over.
  void bias_logits() const {
    const float scale = slice.plan.logit_scale * kLog2E;
    read_pairs(slice.local.weights, slice.plan.bias,
               [&](Vec dot, Vec bias) WEAVER_INLINE_LAMBDA { return dot * scale + in_base_two(bias); });
  }

  // One vector of queries' dots become base-2 logits, -inf where masked. Returns the larger of `top` and their maximum.
  WEAVER_INLINE Vec to_logits(i64 lane, Vec top) const {
    const Matrix column = slice.local.weights.from(0, lane);
    const Allowed bits = allowed(lane, {0, keys.size()});
    const float scale = slice.plan.bias.data ? 1 : slice.plan.logit_scale * kLog2E;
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

  // The dots of whole rows become softmax weights.
  void softmax_forward() const {
    const Plan& plan = slice.plan;
    const Matrix weights = slice.local.weights;
    if (plan.bias.data) bias_logits();
    for (i64 lane = 0; lane < queries.size(); lane += kLanes) {
      const Vec normaliser = reciprocal_or_zero(exponentiate(lane, to_logits(lane, splat(kLowest))));
      for (i64 row = 0, rows = keys.size(); row < rows; ++row)
        store(weights[row] + lane, load(weights[row] + lane) * normaliser);
    }
    if (plan.seed) drop(weights);
    if (plan.weights.data) write_pairs<false>(plan.weights, weights);
  }

  // Dots become softmax weights, and the weights' gradients become the dots'. A tile that holds whole rows normalises
  // itself, which is exact, and takes no totals.
  void softmax_backward(const RowTotals* totals) const {
    const Plan& plan = slice.plan;
    if (plan.d_weights.data) add_pairs(slice.local.grads, plan.d_weights);
    if (plan.seed) drop(slice.local.grads);
    if (plan.bias.data) bias_logits();
    const float scale = slice.d_bias.data ? 1 : plan.logit_scale;
    const i64 rows = keys.size();
    for (i64 lane = 0; lane < queries.size(); lane += kLanes) {
      const Matrix weights = slice.local.weights.from(0, lane), grads = slice.local.grads.from(0, lane);
      const Vec top = to_logits(lane, splat(kLowest));
      Vec normaliser, mean_grad{};
      if (totals) {
        exponentiate(lane, load(totals->offsets + lane));
        normaliser = load(totals->normalisers + lane), mean_grad = load(totals->mean_grads + lane);
      } else {
        normaliser = reciprocal_or_zero(exponentiate(lane, top));
        for (i64 row = 0; row < rows; ++row) mean_grad += load(weights[row]) * load(grads[row]);
        mean_grad *= normaliser;
      }
      for (i64 row = 0; row < rows; ++row) {
        const Vec weight = load(weights[row]) * normaliser;
        store(weights[row], weight);
        store(grads[row], weight * scale * (load(grads[row]) - mean_grad));
      }
    }
    if (plan.seed) drop(slice.local.weights);
    if (!slice.d_bias.data) return;
    write_pairs<true>(slice.d_bias, slice.local.grads);
    scale_rows(slice.local.grads, rows, queries.size(), plan.logit_scale);
  }
};

}  // namespace
