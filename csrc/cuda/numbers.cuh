// The three storage types, their conversions to and from float32, and sums across lanes.
#pragma once

#include <ptx.cuh>
#include <type_traits>

#define WEAVER_DEVICE __device__ __forceinline__

namespace weaver {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffffu;
constexpr int kVectorBytes = 16;  // the widest access

struct BFloat16 {
  uint16_t bits;
};
struct Float16 {
  uint16_t bits;
};

template <class T>
constexpr bool kIsFloat32 = std::is_same_v<T, float>;
template <class T>
constexpr bool kIsBFloat16 = std::is_same_v<T, BFloat16>;
template <class T>
constexpr int kVector = kVectorBytes / sizeof(T);

WEAVER_DEVICE float widen(float x) { return x; }
WEAVER_DEVICE float widen(BFloat16 x) { return __uint_as_float(uint32_t{x.bits} << 16); }
WEAVER_DEVICE float widen(Float16 x) { return ptx::widen_float16(x.bits); }

// `kCount` neighbouring elements, moved by one aligned access.
template <class T, int kCount>
struct alignas(kCount * sizeof(T)) Packet {
  using Word = std::conditional_t<kCount * sizeof(T) == 2, uint16_t, uint32_t>;
  static constexpr int kWords = kCount * sizeof(T) / sizeof(Word);
  Word words[kWords];

  static WEAVER_DEVICE Packet load(const T* source) { return *reinterpret_cast<const Packet*>(source); }
  WEAVER_DEVICE void store(T* target) const { *reinterpret_cast<Packet*>(target) = *this; }

  static WEAVER_DEVICE Packet rounded(const float* x) {
    Packet packet;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      if constexpr (kIsFloat32<T>) packet.words[i] = __float_as_uint(x[i]);
      else packet.words[i] = static_cast<Word>(ptx::round_pair<kIsBFloat16<T>>(x[2 * i], x[2 * i + (kCount > 1)]));
    }
    return packet;
  }

  WEAVER_DEVICE float operator[](int i) const {
    if constexpr (kIsFloat32<T>) return __uint_as_float(words[i]);
    else return widen(T{static_cast<uint16_t>(words[i / 2] >> (i % 2 * 16))});
  }
};

// What score_rules.h asks of the hardware.
struct GpuMath {
  static WEAVER_DEVICE float reciprocal(float x) { return ptx::reciprocal(x); }
  static WEAVER_DEVICE float inverse_sqrt(float x) { return rsqrtf(x); }
};

WEAVER_DEVICE int lane_index() { return threadIdx.x % kWarp; }
WEAVER_DEVICE int warp_index() { return threadIdx.x / kWarp; }

// The sum over each run of `lanes` lanes (a power of two), bitwise the same in all of them. The whole warp calls it.
WEAVER_DEVICE float sum_over_lanes(float x, int lanes) {
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    if (distance >= lanes) break;
    x += __shfl_xor_sync(kAllLanes, x, distance);
  }
  return x;
}

template <class Integer>
__host__ __device__ constexpr Integer ceil_div(Integer x, int divisor) {
  return (x + divisor - 1) / divisor;
}

}  // namespace weaver
