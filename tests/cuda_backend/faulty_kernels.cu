// Kernels with known faults, to show that the emulator notices each kind.
#include <ptx.cuh>

namespace {

enum Fault { kNone, kNoBarrier, kNoWait, kSkippedBarrier, kDivergentShuffle, kMisaligned, kPastTheEnd, kNoOptIn };
constexpr int kThreads = 64;

struct Arguments {
  Fault fault;
  const float* source;
  float* target;
};

// Reverses 64 groups of four floats through shared memory, and keeps the first of each.
void reverse(Arguments arguments) {
  const auto [fault, source, target] = arguments;
  float* shared = reinterpret_cast<float*>(weaver::ptx::shared_memory());
  const int thread = threadIdx.x;
  weaver::ptx::start_copy(shared + 4 * (thread + (fault == kPastTheEnd)), source + 4 * thread + (fault == kMisaligned),
                          16);
  if (fault != kNoWait) weaver::ptx::finish_copies();
  if (fault != kNoBarrier && !(fault == kSkippedBarrier && thread < 32)) __syncthreads();
  if (fault == kDivergentShuffle && thread % 2) __shfl_sync(0xffffffffu, 0.0f, 0);
  target[thread] = shared[4 * (kThreads - 1 - thread)];
  weaver::ptx::finish_copies();
}

}  // namespace

extern "C" __attribute__((visibility("default"))) const char* run(Fault fault, const float* source, float* target) {
  Arguments arguments{fault, source, target};
  void* pointers[] = {&arguments};
  const cudaError_t status =
      cudaLaunchKernel(reverse, 1, kThreads, pointers, fault == kNoOptIn ? 50'000 : 1024, nullptr);
  return status == cudaSuccess ? "" : cudaGetErrorString(status);
}
