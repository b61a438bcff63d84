// Vectors to and from memory in the three dtypes, whole or in part. A partial access touches no byte past its count.
#pragma once

#include "simd.h"

namespace {

enum class BFloat16 : uint16_t {};
enum class Float16 : uint16_t {};
typedef uint16_t Halves __attribute__((vector_size(2 * kLanes)));

WEAVER_INLINE Vec widen(Halves x, const BFloat16*) {
#if defined(__AVX512F__)
  return (Vec)((Bits)_mm512_cvtepu16_epi32((__m256i)x) << 16);
#else
  return (Vec)(__builtin_convertvector(x, Bits) << 16);
#endif
}

WEAVER_INLINE Halves narrow(Vec x, const BFloat16*) {
#if defined(__AVX512BF16__)
  return (Halves)_mm512_cvtneps_pbh(x);
#else
  const Bits bits = (Bits)x, nearest_even = bits + 0x7fff + (bits >> 16 & 1);
  return __builtin_convertvector((x == x ? nearest_even : bits | 0x400000) >> 16, Halves);
#endif
}

WEAVER_INLINE Vec widen(Halves x, const Float16*) {
#if defined(__AVX512F__)
  return _mm512_cvtph_ps((__m256i)x);
#elif defined(__AVX2__)
  return _mm256_cvtph_ps((__m128i)x);
#else
  const Bits bits = __builtin_convertvector(x, Bits), size = bits & 0x7fff;
  const Bits finite = (Bits)((Vec)(size << 13) * 0x1p112f);  // the product moves the exponent's bias
  return (Vec)((size < 0x7c00 ? finite : finite | 0x7f800000) | (bits ^ size) << 16);
#endif
}

WEAVER_INLINE Halves narrow(Vec x, const Float16*) {
#if defined(__AVX512F__)
  return (Halves)_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT);
#elif defined(__AVX2__)
  return (Halves)_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT);
#else
  const Bits size = (Bits)x & 0x7fffffff, sign = ((Bits)x ^ size) >> 16;
  const Bits subnormal = (Bits)((Vec)size + 0.5f) - (Bits)splat(0.5f);  // the sum rounds to a multiple of 2^-24
  const Bits normal = (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
  const Bits not_finite = x == x ? Bits{} + 0x7c00 : Bits{} + 0x7e00;
  const Bits half = (Vec)size < 0x1p-14f ? subnormal : (Vec)size < 0x1p16f ? normal : not_finite;
  return __builtin_convertvector(half | sign, Halves);
#endif
}

template <class Half>
WEAVER_INLINE Vec load(const Half* from) {
  Halves x;
  __builtin_memcpy(&x, from, sizeof x);
  return widen(x, from);
}

template <class Half>
WEAVER_INLINE void store(Half* to, Vec x) {
  const Halves halves = narrow(x, to);
  __builtin_memcpy(to, &halves, sizeof halves);
}

// The first min(count, kLanes) elements; the other lanes are zero.
template <class Element>
WEAVER_INLINE Vec load(const Element* from, i64 count) {
#if defined(__AVX512F__)
  if constexpr (sizeof(Element) == 4) return _mm512_maskz_loadu_ps(first_lanes(count), from);
  else return widen((Halves)_mm256_maskz_loadu_epi16(first_lanes(count), from), from);
#else
  if (count >= kLanes) return load(from);
#if defined(__AVX2__)
  if constexpr (sizeof(Element) == 4)
    return _mm256_maskload_ps(from, (__m256i)((lane_bits(EveryLane{}) & first_lanes(count)) != 0));
#endif
  Element part[kLanes] = {};
  WEAVER_UNROLL
  for (int i = 0; i < kLanes - 1; ++i)
    if (i < count) part[i] = from[i];
  return load(part);
#endif
}

template <class Element>
WEAVER_INLINE void store(Element* to, Vec x, i64 count) {
#if defined(__AVX512F__)
  if constexpr (sizeof(Element) == 4) _mm512_mask_storeu_ps(to, first_lanes(count), x);
  else _mm256_mask_storeu_epi16(to, first_lanes(count), (__m256i)narrow(x, to));
#else
  if (count >= kLanes) return store(to, x);
  Element part[kLanes];
  store(part, x);
  WEAVER_UNROLL
  for (int i = 0; i < kLanes - 1; ++i)
    if (i < count) to[i] = part[i];
#endif
}

}  // namespace
