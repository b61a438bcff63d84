// As much of CUDA C++ and its runtime as csrc/cuda uses, for a host compiler. emulator.cpp runs the threads.
#pragma once

#include <math.h>
#include <stddef.h>
#include <stdint.h>

#define __host__
#define __device__
#define __global__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define CUDART_VERSION 0

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
extern dim3 threadIdx, blockIdx, blockDim;

enum cudaError_t { cudaSuccess, cudaErrorInvalidValue };
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
struct cudaFuncAttributes {};
using cudaStream_t = struct Stream*;

namespace emulator {

using Kernel = void (*)();
using Thread = void (*)(Kernel, const void* arguments);
using Instruction = void (*)(void* const* operands_by_lane);

cudaError_t launch(Kernel, Thread, const void* arguments, dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t);
cudaError_t allow_shared_bytes(Kernel, int bytes);
char* shared_memory();
void require(bool condition, const char* fault);
void require_shared(const void* address, size_t bytes);

// Waits for all 32 lanes to arrive with the same instruction, which then runs once.
void in_step_with_warp(Instruction, void* operands);
bool block_barrier(bool vote);

// The target holds NaN from the start of a copy until its thread waits for it.
void start_copy(void* shared, const void* sixteen_bytes);
void finish_copies();

// instructions.cpp
float shuffle(float value, int source_lane);
bool any(bool vote);
void sync_warp();
void load_matrices(uint32_t* pairs, const void* sixteen_bytes, bool transposed);
enum class Format { kBFloat16, kFloat16, kTf32 };
void mma(float* c, const uint32_t* a, uint32_t b0, uint32_t b1, Format);
float widen_float16(uint16_t bits);
uint16_t round_to(float x, Format);

inline void require_whole_warp(unsigned mask) {
  if (mask != 0xffffffffu) require(false, "only whole-warp masks are emulated");
}

}  // namespace emulator

cudaError_t cudaSetDevice(int device);
const char* cudaGetErrorString(cudaError_t);

template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, Kernel*) {
  return cudaSuccess;
}

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, cudaFuncAttribute, int bytes) {
  return emulator::allow_shared_bytes(reinterpret_cast<emulator::Kernel>(kernel), bytes);
}

template <class Arguments>
cudaError_t cudaLaunchKernel(void (*kernel)(Arguments), dim3 grid, dim3 block, void** pointers, size_t shared_bytes,
                             cudaStream_t stream) {
  static_assert(sizeof(Arguments) <= 4096, "a kernel's parameters are limited to 4 KB");
  const emulator::Thread thread = [](emulator::Kernel erased, const void* arguments) {
    reinterpret_cast<void (*)(Arguments)>(erased)(*static_cast<const Arguments*>(arguments));
  };
  const auto erased = reinterpret_cast<emulator::Kernel>(kernel);
  return emulator::launch(erased, thread, pointers[0], grid, block, shared_bytes, stream);
}

inline void __syncthreads() { emulator::block_barrier(false); }
inline int __syncthreads_or(int vote) { return emulator::block_barrier(vote); }
inline void __syncwarp() { emulator::sync_warp(); }

inline int __any_sync(unsigned mask, int vote) {
  emulator::require_whole_warp(mask);
  return emulator::any(vote);
}

inline float __shfl_sync(unsigned mask, float value, int lane) {
  emulator::require_whole_warp(mask);
  return emulator::shuffle(value, lane % 32);
}

inline float __shfl_xor_sync(unsigned mask, float value, int bits) {
  return __shfl_sync(mask, value, threadIdx.x % 32 ^ bits);
}

inline float __uint_as_float(uint32_t bits) { return __builtin_bit_cast(float, bits); }
inline uint32_t __float_as_uint(float x) { return __builtin_bit_cast(uint32_t, x); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a < b ? b : a; }
