// Vectors of the instruction level being compiled.
//
// Everything in csrc/cpu's headers has internal linkage and calls no inline function of the standard library. The
// linker therefore cannot hand one level's copy of a function to another.
#pragma once

#include <stdint.h>

#include <type_traits>
#include <utility>  // integer_sequence only

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#define WEAVER_INLINE inline __attribute__((always_inline))
#define WEAVER_INLINE_LAMBDA __attribute__((always_inline))
#define WEAVER_UNROLL _Pragma("GCC unroll 16")

namespace {

using i64 = int64_t;

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

typedef float Vec __attribute__((vector_size(4 * kLanes)));
typedef uint32_t Bits __attribute__((vector_size(4 * kLanes)));
typedef float UnalignedVec __attribute__((vector_size(4 * kLanes), aligned(4), may_alias));
using EveryLane = std::make_integer_sequence<int, kLanes>;

constexpr float kInfinity = __builtin_inff();

constexpr i64 smaller(i64 a, i64 b) { return a < b ? a : b; }
constexpr i64 larger(i64 a, i64 b) { return a > b ? a : b; }
constexpr i64 divide_up(i64 a, i64 b) { return (a + b - 1) / b; }
constexpr i64 vectors_for(i64 floats) { return uint64_t(floats + kLanes - 1) / kLanes; }
constexpr i64 padded(i64 floats) { return vectors_for(floats) * kLanes; }

WEAVER_INLINE Vec splat(float x) { return x - Vec{}; }
WEAVER_INLINE Vec load(const float* from) { return *(const UnalignedVec*)from; }
WEAVER_INLINE void store(float* to, Vec x) { *(UnalignedVec*)to = x; }
WEAVER_INLINE Vec maximum(Vec a, Vec b) { return a > b ? a : b; }

template <int... lane>
WEAVER_INLINE Bits lane_bits(std::integer_sequence<int, lane...>) {
  return Bits{1u << lane...};
}

template <int... lane>
WEAVER_INLINE Bits lane_numbers(std::integer_sequence<int, lane...>) {
  return Bits{lane...};
}

// Lane i of `x` where bit i is set, and of `otherwise` elsewhere.
WEAVER_INLINE Vec where(uint32_t bits, Vec x, Vec otherwise) {
#if defined(__AVX512F__)
  return _mm512_mask_mov_ps(otherwise, bits, x);
#else
  return (lane_bits(EveryLane{}) & bits) != 0 ? x : otherwise;
#endif
}

WEAVER_INLINE uint32_t first_lanes(i64 count) { return (1u << smaller(count, kLanes)) - 1; }

// Lanes of a, and from kLanes on those of b.
template <int... lane>
WEAVER_INLINE Vec shuffle(Vec a, Vec b) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, lane...);
#else
  return __builtin_shuffle(a, b, Bits{lane...});
#endif
}

// Of each four lanes, two from `first` on, of a and b in turn. No other shuffle of single lanes is as quick.
template <int first, int... lane>
WEAVER_INLINE Vec zip(Vec a, Vec b, std::integer_sequence<int, lane...>) {
  return shuffle<(lane / 4 * 4 + first + lane % 4 / 2 + lane % 2 * kLanes)...>(a, b);
}

// One butterfly step on blocks of `span` lanes: the even blocks of a and b, interleaved, or the odd ones.
template <int span, bool odd, int... lane>
WEAVER_INLINE Vec interleave(Vec a, Vec b, std::integer_sequence<int, lane...>) {
  return shuffle<(lane + (lane & span ? kLanes - span : 0) + odd * span)...>(a, b);
}
template <int span>
WEAVER_INLINE Vec even_blocks(Vec a, Vec b) {
  return interleave<span, false>(a, b, EveryLane{});
}
template <int span>
WEAVER_INLINE Vec odd_blocks(Vec a, Vec b) {
  return interleave<span, true>(a, b, EveryLane{});
}

template <int span = kLanes / 2>
WEAVER_INLINE void transpose(Vec (&rows)[kLanes]) {
  WEAVER_UNROLL
  for (int i = 0; i < kLanes; ++i) {
    if (i & span) continue;
    const Vec a = rows[i], b = rows[i + span];
    rows[i] = even_blocks<span>(a, b);
    rows[i + span] = odd_blocks<span>(a, b);
  }
  if constexpr (span > 1) transpose<span / 2>(rows);
}

// Folds `count` vectors, from row(first) on, into one: lane i belongs to row i % count, and its lanes keep its total.
template <int count, int first, bool by_maximum, class Row>
WEAVER_INLINE Vec fold_rows(const Row& row, i64 rows) {
  if constexpr (count == 1) {
    return row(first);
  } else {
    if (count >= 4 && first >= rows) return Vec{};
    const Vec a = fold_rows<count / 2, first, by_maximum>(row, rows);
    const Vec b = fold_rows<count / 2, first + count / 2, by_maximum>(row, rows);
    const Vec x = count == 2 ? zip<0>(a, b, EveryLane{}) : even_blocks<count / 2>(a, b);
    const Vec y = count == 2 ? zip<2>(a, b, EveryLane{}) : odd_blocks<count / 2>(a, b);
    return by_maximum ? maximum(x, y) : x + y;
  }
}

// Lane i is the sum, or the maximum, of the vector row(i), for i < rows. `row` is called up to a multiple of four.
template <class Row>
WEAVER_INLINE Vec row_sums(i64 rows, const Row& row) {
  return fold_rows<kLanes, 0, false>(row, rows);
}
template <class Row>
WEAVER_INLINE Vec row_maxima(i64 rows, const Row& row) {
  return fold_rows<kLanes, 0, true>(row, rows);
}

// 2^x for x < 128. It is exactly 0 below -100, which keeps slow subnormals out of later products; NaN stays NaN.
// Several vectors go through the polynomial side by side, since each step waits for the one before.
template <int kCount>
WEAVER_INLINE void powers_of_two(Vec* x) {
  constexpr float kRounder = 3 << 22;  // adding it leaves the nearest integer in the low bits
  constexpr float kTaylor[] = {1.5252734e-5f, 1.5403530e-4f, 1.3333558e-3f, 9.6181291e-3f,
                               5.5504109e-2f, 2.4022651e-1f, 6.9314718e-1f, 1.f};  // ln(2)^n / n!
  Vec rounded[kCount], fraction[kCount], power[kCount];
  WEAVER_UNROLL
  for (int i = 0; i < kCount; ++i)
    rounded[i] = x[i] + kRounder, fraction[i] = x[i] - (rounded[i] - kRounder), power[i] = splat(kTaylor[0]);
  WEAVER_UNROLL
  for (int n = 1; n < 8; ++n) WEAVER_UNROLL
  for (int i = 0; i < kCount; ++i) {
    power[i] = power[i] * fraction[i] + kTaylor[n];
#if defined(__AVX2__)
    if constexpr (kCount > 1) __asm__ volatile("" : "+v"(power[i]));  // or the compiler finishes one vector first
#endif
  }
  WEAVER_UNROLL
  for (int i = 0; i < kCount; ++i) x[i] = x[i] < -100.f ? Vec{} : power[i] * (Vec)(((Bits)rounded[i] + 127) << 23);
}

WEAVER_INLINE Vec power_of_two(Vec x) { return powers_of_two<1>(&x), x; }

struct VectorMath {
  static WEAVER_INLINE Vec reciprocal(Vec x) { return 1.f / x; }
  static WEAVER_INLINE Vec inverse_sqrt(Vec x) {
    WEAVER_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
    return 1.f / x;
  }
};

// 1/x, but 0 for the empty sum of a row with no allowed key.
WEAVER_INLINE Vec reciprocal_or_zero(Vec x) { return x == 0.f ? Vec{} : 1.f / x; }

}  // namespace
