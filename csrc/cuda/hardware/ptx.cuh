// Every instruction that CUDA C++ has no word for (sm_80 and later). The tests put a host version in this file's place.
#pragma once

#include <cuda_runtime.h>
#include <stdint.h>

namespace weaver::ptx {

__device__ __forceinline__ char* shared_memory() {
  extern __shared__ __align__(16) char dynamic_shared_memory[];
  return dynamic_shared_memory;
}

__device__ __forceinline__ float reciprocal(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

__device__ __forceinline__ float exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

__device__ __forceinline__ float widen_float16(uint16_t bits) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(bits));
  return result;
}

// Two values rounded to nearest; `first` takes the low half, which comes first in memory.
template <bool kBrainFloat>
__device__ __forceinline__ uint32_t round_pair(float first, float second) {
  uint32_t pair;
  if constexpr (kBrainFloat) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  else asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

// Starts filling 16 aligned bytes of shared memory: `bytes` of them from aligned global memory, the rest with zeros.
// With no bytes to take, `global` is not read and may lie outside its tensor.
__device__ __forceinline__ void start_copy(void* shared, const void* global, int bytes) {
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(shared));
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(__cvta_generic_to_global(global)),
               "r"(bytes)
               : "memory");
}

// Waits for this thread's copies. Other threads see them only after a barrier.
__device__ __forceinline__ void finish_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Four 8 x 8 matrices of 16-bit values; lane 8i + r points at row r of matrix i, in shared memory.
// Lane 4g + t receives elements (g, 2t) and (g, 2t + 1) of each matrix or of its transpose.
template <bool kTransposed>
__device__ __forceinline__ void load_matrices(uint32_t (&pairs)[4], const void* row) {
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(row));
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(address)
                 : "memory");
  }
}

#define WEAVER_MMA(shape, type)                                                       \
  asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type                \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

// c (16 x 8) += a (16 x 16) b (16 x 8). Lane 4g + t holds these elements, and the one to the right of each in a and c,
// or below it in b:  a (g, 2t) (g + 8, 2t) (g, 2t + 8) (g + 8, 2t + 8);  b (2t, g) (2t + 8, g);  c (g, 2t) (g + 8, 2t).
template <bool kBrainFloat>
__device__ __forceinline__ void mma_16_bit(float* c, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  if constexpr (kBrainFloat) WEAVER_MMA("m16n8k16", "bf16");
  else WEAVER_MMA("m16n8k16", "f16");
}

// c (16 x 8) += a (16 x 8) b (8 x 8), with a (g, t) (g + 8, t) (g, t + 4) (g + 8, t + 4) and b (t, g) (t + 4, g).
__device__ __forceinline__ void mma_tf32(float* c, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  WEAVER_MMA("m16n8k8", "tf32");
}

#undef WEAVER_MMA

}  // namespace weaver::ptx
