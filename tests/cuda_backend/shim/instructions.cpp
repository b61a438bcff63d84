// The warp-wide instructions and the number formats, after the PTX manual.
#include "cuda_runtime.h"

namespace emulator {
namespace {

constexpr int kLanes = 32;

template <class Operands>
struct Lanes {
  void* const* operands;
  Operands& operator[](int lane) const { return *static_cast<Operands*>(operands[lane]); }
};

struct Exchange {
  float value;
  int source;
  float result;
};

struct Rows {
  const uint16_t* row;
  uint32_t* pairs;
};

template <bool kTransposed>
void distribute_rows(void* const* operands) {
  const Lanes<Rows> lanes{operands};
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int matrix = 0; matrix < 4; ++matrix) {
      const auto element = [&](int row, int column) -> uint32_t {
        return kTransposed ? lanes[8 * matrix + column].row[row] : lanes[8 * matrix + row].row[column];
      };
      lanes[lane].pairs[matrix] = element(lane / 4, lane % 4 * 2) | element(lane / 4, lane % 4 * 2 + 1) << 16;
    }
  }
}

struct Product {
  float* c;
  const uint32_t* a;
  uint32_t b[2];
};

// Element i of a lane's registers.
template <Format kFormat>
float element(const uint32_t* registers, int i) {
  if (kFormat == Format::kTf32) return __uint_as_float(registers[i] & 0xffffe000u);
  const uint16_t bits = registers[i / 2] >> i % 2 * 16;
  return kFormat == Format::kFloat16 ? widen_float16(bits) : __uint_as_float(uint32_t{bits} << 16);
}

// Tensor cores cut their sums off; they do not round them.
float toward_zero(double x) {
  const float nearest = static_cast<float>(x);
  return fabs(nearest) > fabs(x) && isfinite(nearest) ? __uint_as_float(__float_as_uint(nearest) - 1) : nearest;
}

// "Matrix Fragments for mma.m16n8k16 with floating point type", and the same for m16n8k8 with TF32.
template <Format kFormat>
void multiply(void* const* operands) {
  constexpr bool kTf32 = kFormat == Format::kTf32;
  constexpr int kInner = kTf32 ? 8 : 16;
  const Lanes<Product> lanes{operands};
  float a[16][kInner], b[kInner][8];
  for (int lane = 0; lane < kLanes; ++lane) {
    const int group = lane >> 2, member = lane % 4;
    for (int i = 0; i < kInner / 2; ++i) {
      const int row = group + (kTf32 ? i % 2 : i / 2 % 2) * 8;
      const int column = kTf32 ? member + (i < 2 ? 0 : 4) : member * 2 + (i & 1) + (i < 4 ? 0 : 8);
      a[row][column] = element<kFormat>(lanes[lane].a, i);
    }
    for (int i = 0; i < kInner / 4; ++i) {
      b[kTf32 ? member + 4 * i : member * 2 + (i & 1) + (i < 2 ? 0 : 8)][group] = element<kFormat>(lanes[lane].b, i);
    }
  }
  double product[16][8] = {};
  for (int row = 0; row < 16; ++row) {
    for (int k = 0; k < kInner; ++k) {
      for (int column = 0; column < 8; ++column) product[row][column] += double{a[row][k]} * b[k][column];
    }
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < 4; ++i) {
      float& c = lanes[lane].c[i];
      c = toward_zero(c + product[(lane >> 2) + (i < 2 ? 0 : 8)][lane % 4 * 2 + (i & 1)]);
    }
  }
}

}  // namespace

void sync_warp() {
  in_step_with_warp([](void* const*) {}, nullptr);
}

float shuffle(float value, int source_lane) {
  Exchange exchange{value, source_lane, 0};
  const Instruction instruction = [](void* const* operands) {
    const Lanes<Exchange> lanes{operands};
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane].result = lanes[lanes[lane].source].value;
  };
  in_step_with_warp(instruction, &exchange);
  return exchange.result;
}

bool any(bool vote) {
  const Instruction instruction = [](void* const* operands) {
    const Lanes<bool> lanes{operands};
    bool found = false;
    for (int lane = 0; lane < kLanes; ++lane) found |= lanes[lane];
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = found;
  };
  in_step_with_warp(instruction, &vote);
  return vote;
}

void load_matrices(uint32_t* pairs, const void* sixteen_bytes, bool transposed) {
  Rows rows{static_cast<const uint16_t*>(sixteen_bytes), pairs};
  in_step_with_warp(transposed ? distribute_rows<true> : distribute_rows<false>, &rows);
}

void mma(float* c, const uint32_t* a, uint32_t b0, uint32_t b1, Format format) {
  constexpr Instruction kByFormat[] = {multiply<Format::kBFloat16>, multiply<Format::kFloat16>,
                                       multiply<Format::kTf32>};
  Product product{c, a, {b0, b1}};
  in_step_with_warp(kByFormat[static_cast<int>(format)], &product);
}

float widen_float16(uint16_t bits) {
  const uint32_t sign = uint32_t{bits} >> 15 << 31, rest = (bits & 0x7fffu) << 13;
  if (rest >> 23 == 31) return __uint_as_float(sign | 0x7f800000u | rest);
  return __uint_as_float(sign | rest) * 0x1p112f;
}

uint16_t round_to(float x, Format format) {
  if (isnan(x)) return 0x7fff;
  const uint32_t bits = __float_as_uint(x);
  if (format == Format::kBFloat16) return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  return __builtin_bit_cast(uint16_t, static_cast<_Float16>(x));
}

}  // namespace emulator
