// The matrix product that every dense stage uses: elements of A are broadcast against vectors of B's rows.
#pragma once

#include "lookahead.h"
#include "matrix.h"

namespace {

#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kAccumulators = 24, kPanelVectors = 4;  // of 32 registers
#elif defined(__AVX2__)
constexpr int kAccumulators = 12, kPanelVectors = 2;  // of 16
#else
constexpr int kAccumulators = 8, kPanelVectors = 2;  // of 16, and each product needs one of its own
#endif
constexpr int kMostRows = 12;
constexpr i64 kTermsPerSum = 256;  // longer sums go in blocks, for accuracy and to keep B's panel in cache

enum Transposition { kAsIs, kTransposed };  // of A

// kPairs: each 32-bit element holds two consecutive terms as bfloat16, which doubles the rate.
enum Packing { kFloats, kPairs };

#if defined(__AVX512BF16__)
constexpr bool kHasPairs = true;

WEAVER_INLINE Vec add_pair_products(Vec sum, Vec a, Vec b) { return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b); }
WEAVER_INLINE Vec load_pairs(const void* from, i64 count) {  // the first min(count, 2 * kLanes) halves, then zeros
  return (Vec)_mm512_maskz_loadu_epi16((1ull << smaller(count, 2 * kLanes)) - 1, from);
}
WEAVER_INLINE Vec pair_along(Vec first, Vec second) { return (Vec)_mm512_cvtne2ps_pbh(second, first); }
WEAVER_INLINE Vec pair_across(Vec even, Vec odd) {
  const Bits order = Bits{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * 0x10001 + 0x100000;  // i, i + 16
  return (Vec)_mm512_permutexvar_epi16((__m512i)order, (__m512i)pair_along(even, odd));
}
#else
constexpr bool kHasPairs = false;  // so these are never reached

WEAVER_INLINE Vec add_pair_products(Vec, Vec, Vec) { __builtin_trap(); }
WEAVER_INLINE Vec load_pairs(const void*, i64) { __builtin_trap(); }
WEAVER_INLINE Vec pair_along(Vec, Vec) { __builtin_trap(); }
WEAVER_INLINE Vec pair_across(Vec, Vec) { __builtin_trap(); }
#endif

template <Transposition transposition, Packing packing, int kVectors, int kRows>
void multiply_tile(Matrix c, Matrix a, const float* b, i64 b_stride, int terms, bool accumulate) {
  Vec sums[kRows][kVectors] = {};
  for (i64 term = 0; term < terms; ++term, b += b_stride) {
    Vec panel[kVectors];
    WEAVER_UNROLL
    for (int v = 0; v < kVectors; ++v) panel[v] = load(b + v * kLanes);
    WEAVER_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const Vec element = splat(transposition == kTransposed ? a[term][row] : a[row][term]);
      WEAVER_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        Vec& sum = sums[row][v];
        sum = packing == kPairs ? add_pair_products(sum, element, panel[v]) : sum + element * panel[v];
      }
    }
  }
  if (accumulate) {
    WEAVER_UNROLL
    for (int row = 0; row < kRows; ++row) WEAVER_UNROLL
    for (int v = 0; v < kVectors; ++v) sums[row][v] += load(c[row] + v * kLanes);
  }
  WEAVER_UNROLL
  for (int row = 0; row < kRows; ++row) WEAVER_UNROLL
  for (int v = 0; v < kVectors; ++v) store(c[row] + v * kLanes, sums[row][v]);
}

template <Transposition transposition, Packing packing, int kVectors, int... row>
WEAVER_INLINE void multiply_panel(Matrix c, Matrix a, Matrix b, i64 rows, int terms, bool accumulate, Lookahead* ahead,
                                  std::integer_sequence<int, row...>) {
  constexpr int kRows = sizeof...(row);
  static constexpr decltype(&multiply_tile<transposition, packing, 1, 1>) kByHeight[] = {
      multiply_tile<transposition, packing, kVectors, row + 1>...};
  for (i64 first = 0; first < rows; first += kRows) {
    const Matrix a_rows = transposition == kTransposed ? a.from(0, first) : a.from(first);
    const i64 height = smaller(kRows, rows - first);
    if (ahead) ahead->advance(height * kVectors * terms * (packing == kPairs ? 2 : 1));
    kByHeight[height - 1](c.from(first), a_rows, b.data, b.stride, terms, accumulate);
  }
}

// Calls f(integral_constant vectors, first column) on panels that cover `width` floats.
template <int kVectors = kPanelVectors, class F>
WEAVER_INLINE void for_panels(i64 width, F f, i64 column = 0) {
  for (; width - column > (kVectors - 1) * kLanes; column += kVectors * kLanes)
    f(std::integral_constant<int, kVectors>{}, column);
  if constexpr (kVectors > 1) for_panels<kVectors - 1>(width, f, column);
}

struct Extent {
  i64 rows, width, terms;  // C is rows x width, and is written in whole vectors
};

// C = A B, or C += A B. It advances `ahead` by the number of multiply-adds, counted in vectors.
template <Transposition transposition, Packing packing = kFloats>
WEAVER_INLINE void multiply(Matrix c, Matrix a, Matrix b, Extent extent, bool accumulate = false,
                            Lookahead* ahead = nullptr) {
  const i64 terms = packing == kPairs ? divide_up(extent.terms, 2) : extent.terms;
  for (i64 term = 0; term < terms; term += kTermsPerSum) {
    const Matrix a_terms = transposition == kTransposed ? a.from(term) : a.from(0, term);
    for_panels(extent.width, [&](auto vectors, i64 column) {
      constexpr int kVectors = decltype(vectors)::value;
      multiply_panel<transposition, packing, kVectors>(
          c.from(0, column), a_terms, b.from(term, column), extent.rows, smaller(kTermsPerSum, terms - term),
          accumulate || term > 0, ahead,
          std::make_integer_sequence<int, smaller(kMostRows, kAccumulators / kVectors)>{});
    });
  }
}

// A matrix whose rows were paired in place: pair r lies where row 2r lay.
WEAVER_INLINE Matrix row_pairs(Matrix x) { return {x.data, 2 * x.stride}; }

// For an operand whose terms are its rows. `to` may be row_pairs(from).
inline void pair_rows(Matrix to, Matrix from, i64 rows, i64 width) {
  for (i64 row = 0; row < rows; row += 2)
    for (i64 column = 0; column < width; column += kLanes) {
      const Vec odd = row + 1 < rows ? load(from[row + 1] + column) : Vec{};
      store(to[row / 2] + column, pair_across(load(from[row] + column), odd));
    }
}

// For an operand whose terms are its columns. `to` may be `from`. After an odd width must come a finite number.
inline void pair_columns(Matrix to, Matrix from, i64 rows, i64 width) {
  for (i64 row = 0; row < rows; ++row)
    for (i64 column = 0; column < width; column += 2 * kLanes) {
      const Vec second = column + kLanes < width ? load(from[row] + column + kLanes) : Vec{};
      store(to[row] + column / 2, pair_along(load(from[row] + column), second));
    }
}

}  // namespace
