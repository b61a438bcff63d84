// Runs a grid on one host thread: block after block, with a fiber for each CUDA thread.
//
// A warp runs as far as it can before the next one starts, and the order of blocks, warps and lanes keeps changing, so
// a missing barrier reads stale data or the NaN that shared memory starts with. A fault ends the launch with an error.
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <algorithm>
#include <map>
#include <memory>
#include <numeric>
#include <random>
#include <vector>

#include "cuda_runtime.h"

dim3 threadIdx, blockIdx, blockDim;

// What the tests can read and set; emulation.py mirrors it.
struct EmulatorState {
  int64_t skip_kernels;  // check and count launches without running them
  int64_t seed;          // of the thread order
  int64_t launches, last_blocks, most_threads, most_shared_bytes, device, stream;
};
__attribute__((visibility("default"))) EmulatorState emulator_state;

namespace emulator {
namespace {

constexpr int kLanes = 32, kMostThreads = 1024;
constexpr size_t kStackBytes = 128 * 1024;
constexpr size_t kDefaultSharedBytes = 48 * 1024, kMostSharedBytes = 99 * 1024;  // the latter is sm_86's
constexpr int kPoison = 0xff;                                                    // NaN in every float format

using Context = void* [5];
enum class State { kReady, kAtInstruction, kAtBarrier, kFinished };

struct Copy {
  void* target;
  char bytes[16];
};

struct Fiber {
  Context context;
  State state;
  Instruction instruction;
  std::vector<Copy> copies;
  std::unique_ptr<char[]> stack;
};

Fiber fibers[kMostThreads];
void* operands[kMostThreads];
Context scheduler;
std::map<Kernel, size_t> allowed_shared_bytes;
std::minstd_rand order;
const char* fault;

struct {
  Kernel kernel;
  Thread thread;
  const void* arguments;
  char* shared;
  size_t shared_bytes;
  bool votes, verdict;
} running;

// These builtins make no system call, unlike `swapcontext`, and AddressSanitizer does not intercept them.
// `noipa` keeps callers from assuming that any register outlives the switch.
[[gnu::noipa]] void jump(Context to) { __builtin_longjmp(to, 1); }
[[gnu::noipa]] void switch_context(Context from, Context to) {
  if (!__builtin_setjmp(from)) jump(to);
}

void pause(State state) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.state = state;
  switch_context(fiber.context, scheduler);
}

void fiber_main() {
  for (;;) {
    pause(State::kFinished);
    running.thread(running.kernel, running.arguments);
    require(fibers[threadIdx.x].copies.empty(), "a thread ended with a copy under way");
  }
}

[[gnu::noipa]] void create_fiber(unsigned thread) {
  fibers[thread].stack.reset(new char[kStackBytes]);
  fibers[thread].copies.clear();
  ucontext_t context;
  getcontext(&context);
  // Stacks that all start at one page offset would fight over a few cache sets.
  context.uc_stack = {fibers[thread].stack.get(), 0, kStackBytes - thread % kLanes * 448};
  makecontext(&context, fiber_main, 0);
  threadIdx.x = thread;
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

// Until its lanes have all finished or reached a block barrier.
State run_warp(unsigned first) {
  for (;;) {
    const unsigned flip = order() / 256 % kLanes;
    for (unsigned lane = 0; lane < kLanes && !fault; ++lane) {
      threadIdx.x = first + (lane ^ flip);
      switch_context(scheduler, fibers[threadIdx.x].context);
    }
    const Fiber& leader = fibers[first];
    for (unsigned lane = 1; lane < kLanes && !fault; ++lane) {
      const Fiber& fiber = fibers[first + lane];
      if (fiber.state != leader.state ||
          (fiber.state == State::kAtInstruction && fiber.instruction != leader.instruction)) {
        fault = "the lanes of a warp wait at different places";
      }
    }
    if (fault || leader.state != State::kAtInstruction) return leader.state;
    leader.instruction(operands + first);
  }
}

void run_block() {
  memset(running.shared, kPoison, running.shared_bytes);
  std::vector<unsigned> warps(blockDim.x / kLanes);
  std::iota(warps.begin(), warps.end(), 0);
  for (size_t finished = 0; !finished && !fault;) {
    std::shuffle(warps.begin(), warps.end(), order);
    for (const unsigned warp : warps) finished += run_warp(warp * kLanes) == State::kFinished;
    if (!fault && finished && finished < warps.size()) fault = "a barrier was not reached by the whole block";
    running.verdict = running.votes, running.votes = false;
  }
}

cudaError_t refuse(const char* reason) {
  fault = reason;
  return cudaErrorInvalidValue;
}

}  // namespace

cudaError_t allow_shared_bytes(Kernel kernel, int bytes) {
  if (static_cast<size_t>(bytes) > kMostSharedBytes) return refuse("more shared memory than a card grants");
  allowed_shared_bytes[kernel] = bytes;
  return cudaSuccess;
}

cudaError_t launch(Kernel kernel, Thread thread, const void* arguments, dim3 grid, dim3 block, size_t shared_bytes,
                   cudaStream_t stream) {
  if (grid.y * grid.z * block.y * block.z != 1) return refuse("only one axis is emulated");
  if (grid.x < 1 || grid.x > INT32_MAX) return refuse("the grid is empty or too large");
  if (block.x < 1 || block.x > kMostThreads || block.x % kLanes) return refuse("a block must be 1 to 32 whole warps");
  if (shared_bytes > std::max(kDefaultSharedBytes, allowed_shared_bytes[kernel])) {
    return refuse("shared memory past 48 KB must be asked for");
  }
  EmulatorState& state = emulator_state;
  state.launches += 1, state.stream = reinterpret_cast<intptr_t>(stream);
  state.last_blocks = grid.x;
  state.most_threads = std::max<int64_t>(state.most_threads, block.x);
  state.most_shared_bytes = std::max<int64_t>(state.most_shared_bytes, shared_bytes);
  if (state.skip_kernels) return cudaSuccess;

  // Allocated at its exact size, so that AddressSanitizer guards both ends.
  const std::unique_ptr<char[]> shared(new char[shared_bytes]);
  running = {kernel, thread, arguments, shared.get(), shared_bytes, false, false};
  fault = nullptr, blockDim = block;
  order.seed(++state.seed);
  for (unsigned i = 0; i < block.x; ++i) {
    if (!fibers[i].stack || fibers[i].state != State::kFinished) create_fiber(i);  // a fault leaves some half way
  }
  std::vector<unsigned> blocks(grid.x);
  std::iota(blocks.begin(), blocks.end(), 0);
  std::shuffle(blocks.begin(), blocks.end(), order);
  for (const unsigned index : blocks) {
    blockIdx.x = index;
    if (!fault) run_block();
  }
  return fault ? cudaErrorInvalidValue : cudaSuccess;
}

char* shared_memory() { return running.shared; }

void require(bool condition, const char* reason) {
  if (condition) return;
  fault = reason;
  pause(State::kReady);  // for good
}

void require_shared(const void* address, size_t bytes) {
  const char* start = static_cast<const char*>(address);
  require(start >= running.shared && start + bytes <= running.shared + running.shared_bytes, "not in shared memory");
}

void in_step_with_warp(Instruction instruction, void* lane_operands) {
  fibers[threadIdx.x].instruction = instruction;
  operands[threadIdx.x] = lane_operands;
  pause(State::kAtInstruction);
}

bool block_barrier(bool vote) {
  running.votes |= vote;
  pause(State::kAtBarrier);
  return running.verdict;
}

void start_copy(void* shared, const void* sixteen_bytes) {
  Copy copy{shared, {}};
  require_shared(shared, sizeof copy.bytes);
  memcpy(copy.bytes, sixteen_bytes, sizeof copy.bytes);
  memset(shared, kPoison, sizeof copy.bytes);
  fibers[threadIdx.x].copies.push_back(copy);
}

void finish_copies() {
  for (const Copy& copy : fibers[threadIdx.x].copies) memcpy(copy.target, copy.bytes, sizeof copy.bytes);
  fibers[threadIdx.x].copies.clear();
}

}  // namespace emulator

cudaError_t cudaSetDevice(int device) {
  emulator_state.device = device;
  return cudaSuccess;
}

const char* cudaGetErrorString(cudaError_t) { return emulator::fault; }
