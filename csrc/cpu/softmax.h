// What every family's softmax shares: logits in base 2, and dropout.
#pragma once

#include "slice.h"

namespace {

constexpr float kLog2E = 1.44269504f;
constexpr float kLowest = -3.4e38f;  // a running maximum starts finite, so that -inf minus it is no NaN

// Only -inf removes a pair, so a finite bias stays finite.
WEAVER_INLINE Vec in_base_two(Vec bias) { return bias == -kInfinity ? bias : maximum(splat(kLowest), bias * kLog2E); }

// Keeps the pairs that weaver_kernels/plain/dropout.py keeps.
class Dropout {
  uint64_t seed_, first_row_;
  uint32_t lowest_kept_;
  float scale_;

  template <class Words>
  static WEAVER_INLINE Words mix(Words x) {
    x = (x ^ x >> 16) * 0x21F0AAADu;
    x = (x ^ x >> 15) * 0x735A2D97u;
    return x ^ x >> 15;
  }

 public:
  explicit Dropout(const Slice& slice)
      : seed_(*slice.plan.seed),
        first_row_(slice.first_row()),
        lowest_kept_(slice.plan.drop_below),
        scale_(slice.plan.keep_scale) {}

  // Lane i is for the query `first` + i.
  WEAVER_INLINE Bits query_hashes(i64 first) const {
    const uint64_t row = first_row_ + first;
    const Bits low = uint32_t(row) + lane_numbers(EveryLane{});
    const Bits high = uint32_t(row >> 32) - (Bits)(low < uint32_t(row));  // true is -1
    return mix(mix(low ^ uint32_t(seed_)) ^ high ^ uint32_t(seed_ >> 32));
  }

  // One of `hashes` and `keys` is a vector, and the other a word.
  template <class Hashes, class Keys>
  WEAVER_INLINE Vec apply(Vec x, Hashes hashes, Keys keys) const {
    return mix<Bits>(hashes + keys * 0x9E3779B9u) >> 8 >= lowest_kept_ ? x * scale_ : Vec{};
  }
};

}  // namespace
