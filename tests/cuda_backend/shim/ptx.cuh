// The host's version of csrc/cuda/hardware/ptx.cuh. Memory is touched here, where the sanitizers see it.
#pragma once

#include <cuda_runtime.h>
#include <float.h>

namespace weaver::ptx {

struct alignas(16) Vector {
  char bytes[16];
};

inline void require_aligned(const void* address) {
  if (reinterpret_cast<uintptr_t>(address) % sizeof(Vector)) emulator::require(false, "misaligned 16-byte access");
}

inline float flush(float x) { return fabsf(x) < FLT_MIN ? copysignf(0, x) : x; }

template <bool kBrainFloat>
constexpr emulator::Format kFormat = kBrainFloat ? emulator::Format::kBFloat16 : emulator::Format::kFloat16;

using emulator::finish_copies;
using emulator::shared_memory;
using emulator::widen_float16;

inline float reciprocal(float x) { return flush(1 / flush(x)); }
inline float exp2(float x) { return flush(exp2f(x)); }

template <bool kBrainFloat>
uint32_t round_pair(float first, float second) {
  return emulator::round_to(first, kFormat<kBrainFloat>) | uint32_t{emulator::round_to(second, kFormat<kBrainFloat>)}
                                                               << 16;
}

inline void start_copy(void* shared, const void* global, int bytes) {
  require_aligned(shared), require_aligned(global);
  emulator::require(0 <= bytes && bytes <= 16, "a copy takes at most 16 bytes");
  Vector copied = {};
  if (bytes == 16) copied = *static_cast<const Vector*>(global);
  for (int i = 0; i < bytes % 16; ++i) copied.bytes[i] = static_cast<const char*>(global)[i];
  emulator::start_copy(shared, &copied);
}

template <bool kTransposed>
void load_matrices(uint32_t (&pairs)[4], const void* row) {
  require_aligned(row);
  emulator::require_shared(row, sizeof(Vector));
  const Vector loaded = *static_cast<const Vector*>(row);
  emulator::load_matrices(pairs, &loaded, kTransposed);
}

template <bool kBrainFloat>
void mma_16_bit(float* c, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  emulator::mma(c, a, b0, b1, kFormat<kBrainFloat>);
}

inline void mma_tf32(float* c, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  emulator::mma(c, a, b0, b1, emulator::Format::kTf32);
}

}  // namespace weaver::ptx
