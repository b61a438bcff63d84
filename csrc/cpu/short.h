// The short family: unmasked softmax attention whose queries fit in one vector, as over a dozen time steps.
//
// Such a slice is over in a fraction of a microsecond, so nothing is packed: it reads and writes the caller's tensors
// directly. Its scores are one tile, which in a plain call stays in registers.
#pragma once

#include "tile.h"

namespace {

constexpr i64 kSlicesAhead = 16;

// kRows is `count` rounded up to a multiple of four, so only the last three rows need a test.
template <int kRows>
WEAVER_INLINE bool is_past(int row, i64 count) {
  return row >= kRows - 3 && row >= count;
}

// A slice's rows of one tensor.
template <class Element>
struct Sequence {
  Rows<Element> rows;
  i64 count, width;
  uint32_t absent;  // a bit for each row
  i64 ahead;        // from here to a later slice. Rows lie too far apart for the processor's own prefetcher.

  // Calls f(row, its address), and prefetches the later slice's.
  template <int kRows, class F>
  WEAVER_INLINE void for_rows(i64 column, F f) const {
    Element* address = rows[0] + column;
    WEAVER_UNROLL
    for (int row = 0; row < kRows; ++row, address += rows.stride) {
      __asm__("" : "+r"(address));  // or the compiler keeps every row's address on the stack
      if (is_past<kRows>(row, count)) continue;
      __builtin_prefetch(address + ahead);
      f(row, address);
    }
  }
};

// Lane i of dots[j] is by_query[i].by_key[j]. Rows and lanes past the ends are 0.
template <int kRows, class Element>
WEAVER_INLINE void short_dots(Vec (&dots)[kRows], const Sequence<Element>& by_query, const Sequence<Element>& by_key) {
  constexpr int kPerLane = kHasPairs && std::is_same_v<Element, BFloat16> ? 2 : 1;
  WEAVER_UNROLL
  for (int row = 0; row < kRows; ++row) dots[row] = Vec{};
  for (i64 column = 0; column < by_key.width; column += kPerLane * kLanes) {
    const i64 rest = by_key.width - column;
    const auto terms_at = [&](const Element* from) WEAVER_INLINE_LAMBDA {
      if constexpr (kPerLane == 2) return load_pairs(from, rest);
      else return load(from, rest);
    };
    alignas(64) float keys[kRows][kLanes], queries[kLanes][kLanes];
    Vec block[kLanes] = {};
    clear(keys[kRows - 3], 3 * kLanes);
    by_key.template for_rows<kRows>(column,
                                    [&](int row, auto from) WEAVER_INLINE_LAMBDA { store(keys[row], terms_at(from)); });
    by_query.template for_rows<kRows>(column,
                                      [&](int row, auto from) WEAVER_INLINE_LAMBDA { block[row] = terms_at(from); });
    transpose(block);
    WEAVER_UNROLL
    for (int i = 0; i < kLanes; ++i) store(queries[i], block[i]);
    for (i64 term = 0, terms = smaller(kLanes, divide_up(rest, kPerLane)); term < terms; ++term) {
      const Vec lanes = load(queries[term]);
      WEAVER_UNROLL
      for (int row = 0; row < kRows; ++row) {
        const Vec key = splat(keys[row][term]);
        dots[row] = kPerLane == 2 ? add_pair_products(dots[row], lanes, key) : dots[row] + lanes * key;
      }
    }
  }
}

// to[i] = the sum over j of weights[i][j] * from[j], or of weights[j][i] * from[j] if transposed.
template <Transposition transposition, int kRows, bool first_use = false, class Element>
WEAVER_INLINE void short_sums(const Sequence<Element>& to, const float (*weights)[kLanes],
                              const Sequence<Element>& from) {
  for (i64 column = 0; column < from.width; column += kLanes) {
    const i64 rest = from.width - column;
    Vec sums[kRows] = {};
    for (i64 term = 0; term < from.count; ++term) {
      if (from.absent >> term & 1) continue;
      const Vec x = load(from.rows[term] + column, rest);
      if constexpr (first_use) __builtin_prefetch(from.rows[term] + column + from.ahead);
      WEAVER_UNROLL
      for (int row = 0; row < kRows; ++row)
        sums[row] += (transposition == kTransposed ? weights[term][row] : weights[row][term]) * x;
    }
    to.template for_rows<kRows>(column,
                                [&](int row, auto address) WEAVER_INLINE_LAMBDA { store(address, sums[row], rest); });
  }
}

template <int kRows>
WEAVER_INLINE void short_softmax(float (*weights)[kLanes], Vec (&dots)[kRows], i64 keys, float logit_scale) {
  Vec top = splat(kLowest), sum{};
  WEAVER_UNROLL
  for (int row = 0; row < kRows; ++row) {
    dots[row] = is_past<kRows>(row, keys) ? splat(-kInfinity) : dots[row] * (logit_scale * kLog2E);
    top = maximum(top, dots[row]);
  }
  WEAVER_UNROLL
  for (int row = 0; row < kRows; ++row) dots[row] -= top;
  WEAVER_UNROLL
  for (int row = 0; row < kRows; row += 4) {
    powers_of_two<4>(dots + row);
    sum += (dots[row] + dots[row + 1]) + (dots[row + 2] + dots[row + 3]);
  }
  const Vec normaliser = reciprocal_or_zero(sum);
  WEAVER_UNROLL
  for (int row = 0; row < kRows; ++row) store(weights[row], dots[row] * normaliser);
}

template <int kRows>
WEAVER_INLINE void store_rows(float (*to)[kLanes], const Vec (&rows)[kRows]) {
  WEAVER_UNROLL
  for (int row = 0; row < kRows; ++row) store(to[row], rows[row]);
}

template <int kRows, class Element>
void run_short(const Slice& any, Range positions) {
  const Plan& plan = any.plan;
  const i64 count = plan.keys, distance = divide_up(kSlicesAhead, plan.heads);
  const float logit_scale = plan.logit_scale;
  alignas(64) float weights[kRows][kLanes], grads[kRows][kLanes];
  ThreadScratch local = any.local;
  local.weights = {weights[0], kLanes}, local.grads = {grads[0], kLanes};
  Slice slice{plan, any.team, any.shared, local, any.steps, any.d_bias, any.ahead, {}};
  const Tile tile{slice, {0, count}, {0, count}};
  for (i64 position = positions.begin; position < positions.end; ++position) {
    const Place place = slice.place = plan.place(position);
    uint32_t absent = 0;
    if (plan.present.data)
      for (i64 key = 0; key < count; ++key) absent |= uint32_t(!slice.has(key)) << key;
    const auto of = [&](const WeaverTensor& x, i64 width, uint32_t absent = 0) WEAVER_INLINE_LAMBDA {
      const Rows<Element> rows{(Element*)x.data + place.offset_in(x), x.node};
      return Sequence<Element>{rows, count, width, absent, distance * (plan.slices > 1 ? x.slice : x.batch)};
    };
    const auto q = of(plan.q, plan.depth), k = of(plan.k, plan.depth, absent), v = of(plan.v, plan.width, absent);
    Vec dots[kRows];
    short_dots(dots, q, k);
    if (plan.plain) short_softmax(weights, dots, count, logit_scale);
    else store_rows(weights, dots);
    if (!plan.backward) {
      if (!plan.plain) tile.softmax_forward();
      short_sums<kTransposed, kRows, true>(of(plan.out, plan.width), weights, v);
      store(slice.log_sum_exp(), Vec{}, count);
      continue;
    }
    const auto d_out = of(plan.d_out, plan.width);
    short_dots(dots, d_out, v);
    if (plan.plain) {
      Vec mean_grad{};
      WEAVER_UNROLL
      for (int row = 0; row < kRows; ++row) mean_grad += load(weights[row]) * dots[row];
      WEAVER_UNROLL
      for (int row = 0; row < kRows; ++row)
        store(grads[row], load(weights[row]) * logit_scale * (dots[row] - mean_grad));
    } else {
      store_rows(grads, dots);
      clear_absent(slice, slice.local.grads, tile.keys, kLanes);
      tile.softmax_backward(nullptr);
    }
    short_sums<kAsIs, kRows>(of(plan.d_v, plan.width), weights, d_out);
    short_sums<kTransposed, kRows>(of(plan.d_q, plan.depth), grads, k);
    short_sums<kAsIs, kRows>(of(plan.d_k, plan.depth), grads, q);
  }
}

template <int kRows = kLanes>
void run_short_slices(const Slice& any, Range positions) {
  const Plan& plan = any.plan;
  if constexpr (kRows > 4)
    if (plan.keys <= kRows - 4) return run_short_slices<kRows - 4>(any, positions);
  if (plan.dtype == kFloat32) run_short<kRows, float>(any, positions);
  else if (plan.dtype == kBFloat16) run_short<kRows, BFloat16>(any, positions);
  else run_short<kRows, Float16>(any, positions);
}

}  // namespace
