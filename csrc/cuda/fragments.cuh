// Products of 16 x 16 matrices, by one warp: on tensor cores for 16-bit types, in true float32 otherwise.
//
// Operands in shared memory are row-major, with rows that start 16-byte aligned, `pitch` elements apart.
#pragma once

#include "numbers.cuh"

namespace weaver {

constexpr int kFragment = 16;

// A 16 x 16 float32 matrix spread over a warp, as two `mma` results side by side.
struct Fragment {
  static constexpr int kHeld = 8;
  float held[kHeld];

  static WEAVER_DEVICE int row(int i) { return lane_index() / 4 + (i & 2) * 4; }
  static WEAVER_DEVICE int column(int i) { return lane_index() % 4 * 2 + (i & 1) + (i & 4) * 2; }
};

// Elements past the first `rows` and `columns` read as zero.
template <class T, class Stride>
WEAVER_DEVICE Fragment read_fragment(const T* data, Stride row_stride, Stride column_stride, int rows, int columns) {
  T raw[Fragment::kHeld] = {};
#pragma unroll
  for (int i = 0; i < Fragment::kHeld; ++i) {
    const int row = Fragment::row(i), column = Fragment::column(i);
    if (row < rows && column < columns) raw[i] = data[row * row_stride + column * column_stride];
  }
  Fragment fragment;
#pragma unroll
  for (int i = 0; i < Fragment::kHeld; ++i) fragment.held[i] = widen(raw[i]);
  return fragment;
}

// The four 8 x 8 quarters: top left, bottom left, top right, bottom right.
template <bool kTransposed, class T>
WEAVER_DEVICE void load_quarters(uint32_t (&quarters)[4], const T* tile, int pitch) {
  ptx::load_matrices<kTransposed>(quarters, tile + lane_index() % 16 * pitch + lane_index() / 16 * 8);
}

// A left operand from shared memory, for sum += this * tile^T.
template <class T>
struct Rows {
  uint32_t pairs[4];

  WEAVER_DEVICE void load(const T* tile, int pitch) { load_quarters<false>(pairs, tile, pitch); }

  WEAVER_DEVICE void add_dots(Fragment& sum, const T* tile, int pitch) const {
    uint32_t right[4];
    load_quarters<false>(right, tile, pitch);
    ptx::mma_16_bit<kIsBFloat16<T>>(sum.held, pairs, right[0], right[2]);
    ptx::mma_16_bit<kIsBFloat16<T>>(sum.held + 4, pairs, right[1], right[3]);
  }
};

template <>
struct Rows<float> {
  const float *upper, *lower;

  WEAVER_DEVICE void load(const float* tile, int pitch) {
    upper = tile + Fragment::row(0) * pitch;
    lower = upper + 8 * pitch;
  }

  WEAVER_DEVICE void add_dots(Fragment& sum, const float* tile, int pitch) const {
    using Four = Packet<float, 4>;
#pragma unroll 2
    for (int k = 0; k < kFragment; k += 4) {
      const Four above = Four::load(upper + k), below = Four::load(lower + k);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const int i = j % 2 + j / 2 * 4;
        const Four right = Four::load(tile + Fragment::column(i) * pitch + k);
#pragma unroll
        for (int d = 0; d < 4; ++d) {
          sum.held[i] = fmaf(above[d], right[d], sum.held[i]);
          sum.held[i + 2] = fmaf(below[d], right[d], sum.held[i + 2]);
        }
      }
    }
  }
};

// A left operand from registers, for sum += this * tile. It is rounded to T.
template <class T>
struct Weights {
  uint32_t pairs[4];

  WEAVER_DEVICE void set(const Fragment& x) {
#pragma unroll
    for (int i = 0; i < 4; ++i) pairs[i] = ptx::round_pair<kIsBFloat16<T>>(x.held[2 * i], x.held[2 * i + 1]);
  }

  WEAVER_DEVICE void add_product(Fragment& sum, const T* tile, int pitch) const {
    uint32_t right[4];
    load_quarters<true>(right, tile, pitch);
    ptx::mma_16_bit<kIsBFloat16<T>>(sum.held, pairs, right[0], right[1]);
    ptx::mma_16_bit<kIsBFloat16<T>>(sum.held + 4, pairs, right[2], right[3]);
  }
};

template <>
struct Weights<float> {
  float upper[kFragment], lower[kFragment];

  WEAVER_DEVICE void set(const Fragment& x) {
#pragma unroll
    for (int k = 0; k < kFragment; ++k) {
      const int i = k % 2 + k / 8 * 4, holder = lane_index() / 4 * 4 + k % 8 / 2;
      upper[k] = __shfl_sync(kAllLanes, x.held[i], holder);
      lower[k] = __shfl_sync(kAllLanes, x.held[i + 2], holder);
    }
  }

  WEAVER_DEVICE void add_product(Fragment& sum, const float* tile, int pitch) const {
    Fragment part = {};  // long sums lose less when they are formed in blocks
#pragma unroll
    for (int k = 0; k < kFragment; ++k) {
#pragma unroll
      for (int i = 0; i < Fragment::kHeld; i += 4) {
        const auto right = Packet<float, 2>::load(tile + k * pitch + Fragment::column(i));
#pragma unroll
        for (int j = 0; j < 4; ++j)
          part.held[i + j] = fmaf(j < 2 ? upper[k] : lower[k], right[j % 2], part.held[i + j]);
      }
    }
#pragma unroll
    for (int i = 0; i < Fragment::kHeld; ++i) sum.held[i] += part.held[i];
  }
};

// Like `Weights`, but with float32's range and 21 bits or more of its precision, as derivatives of size 1/eps need.
// Each weight is the sum of two TF32 numbers, and TF32 holds both 16-bit types exactly.
template <class T>
struct WideWeights {
  uint32_t high[2][4], low[2][4];  // for the left and right 8 columns

  WEAVER_DEVICE void set(const Fragment& x) {
    constexpr uint32_t kTf32Bits = 0xffffe000u;
#pragma unroll
    for (int i = 0; i < Fragment::kHeld; ++i) {
      // Columns 2t and 2t + 1 take the places t and t + 4, as the tile's rows do below.
      const int half = i / 4, place = i % 2 * 2 + i / 2 % 2;
      high[half][place] = __float_as_uint(x.held[i]) & kTf32Bits;
      low[half][place] = __float_as_uint(x.held[i] - __uint_as_float(high[half][place])) & kTf32Bits;
    }
  }

  WEAVER_DEVICE void add_product(Fragment& sum, const T* tile, int pitch) const {
    uint32_t right[4];
    load_quarters<true>(right, tile, pitch);
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter) {
      const Packet<T, 2> pair{{right[quarter]}};
      const uint32_t even = __float_as_uint(pair[0]), odd = __float_as_uint(pair[1]);
      ptx::mma_tf32(sum.held + quarter / 2 * 4, low[quarter % 2], even, odd);
      ptx::mma_tf32(sum.held + quarter / 2 * 4, high[quarter % 2], even, odd);
    }
  }
};

template <>
struct WideWeights<float> : Weights<float> {};

}  // namespace weaver
