// The library's C interface, and the order of each pass's launches. Nothing here allocates or waits for the device.
#include <algorithm>

#include "call.cuh"

namespace weaver {
namespace {

constexpr int64_t kMostWidth = 64;
// Nodes and steps are counted in 32 bits, with room for a sum of two and for a product of steps.
constexpr int64_t kMostNodes = 1'000'000'000, kMostSteps = 1 << 15;

void run_scores(Call& call, Side queries, const Side& keys) {
  const WeaverProblem& problem = call.problem;
  if (problem.pass == kScoresForward) {
    queries.result = call.operand(problem.out, problem.queries, 1, problem.keys);
    scores_forward(call, queries, keys);
  } else {
    queries.values = call.operand(problem.d_out, problem.queries, 1, problem.keys);
    scores_backward(call, queries, keys);
  }
}

void run_attention(Call& call, Side queries, Side keys) {
  const WeaverProblem& problem = call.problem;
  const bool tiled = problem.score == kTanimoto && !problem.mask.row_offsets;
  const Operand v = call.operand(problem.v, problem.keys, problem.steps, problem.width);
  const Operand u = problem.temporal ? call.scratch_values(problem.keys, problem.out_steps) : v;
  if (problem.temporal) temporal_forward(call, v, u);
  keys.values = u.flattened();
  if (problem.pass == kAttentionForward) {
    queries.result = call.operand(problem.out, problem.queries, problem.out_steps, problem.width).flattened();
    return (tiled ? tiled_forward : gathered_forward)(call, queries, keys);
  }

  const Operand d_out = call.operand(problem.d_out, problem.queries, problem.out_steps, problem.width);
  queries.values = d_out.flattened();
  if (tiled ? !queries.values.has_node_vectors(call.vector) : queries.values.steps > 1) {
    const Operand copy = call.scratch_values(problem.queries, problem.out_steps);
    copy_values(call, d_out, copy);
    queries.values = copy.flattened();
  }
  const Operand d_v = call.operand(problem.d_v, problem.keys, problem.steps, problem.width);
  const Operand d_u = problem.temporal ? call.scratch_values(problem.keys, problem.out_steps) : d_v;
  keys.result = d_u.flattened();
  (tiled ? tiled_backward : gathered_backward)(call, queries, keys);
  if (problem.temporal) temporal_backward(call, v, d_u, d_v);
}

// Null, or what went wrong.
const char* run(Call& call) {
  const WeaverProblem& problem = call.problem;
  const bool attention = problem.pass == kAttentionForward || problem.pass == kAttentionBackward;
  if (std::max(problem.depth, problem.width) > kMostWidth) return "head widths must be at most 64";
  if (std::max(problem.queries, problem.keys) > kMostNodes) return "there must be at most 1,000,000,000 nodes";
  if (std::max(problem.steps, problem.out_steps) > kMostSteps) return "there must be at most 32,768 steps";
  if (attention && !problem.temporal && (problem.steps > 1 || problem.score != kSoftmax)) {
    return "without a temporal factor there must be one step and softmax scores";
  }

  Side queries = {}, keys = {};
  queries.vectors = call.operand(problem.q, problem.queries, 1, problem.depth);
  keys.vectors = call.operand(problem.k, problem.keys, 1, problem.depth);
  if (problem.pass == kAttentionBackward || problem.pass == kScoresBackward) {
    queries.d_vectors = call.operand(problem.d_q, problem.queries, 1, problem.depth);
    keys.d_vectors = call.operand(problem.d_k, problem.keys, 1, problem.depth);
  }
  if (attention) run_attention(call, queries, keys);
  else run_scores(call, queries, keys);
  return call.status == cudaSuccess ? nullptr : cudaGetErrorString(call.status);
}

__global__ void do_nothing() {}

}  // namespace
}  // namespace weaver

#define WEAVER_EXPORT extern "C" __attribute__((visibility("default")))

WEAVER_EXPORT int weaver_cuda_runtime_version() { return CUDART_VERSION; }

// Starts the runtime and loads a kernel. Returns null, or why that fails with this driver and device.
WEAVER_EXPORT const char* weaver_cuda_try_device(int device) {
  cudaFuncAttributes attributes;
  cudaError_t status = cudaSetDevice(device);
  if (status == cudaSuccess) status = cudaFuncGetAttributes(&attributes, weaver::do_nothing);
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

WEAVER_EXPORT int64_t weaver_cuda_scratch_bytes(const WeaverProblem* problem) {
  weaver::Call call(*problem, nullptr);
  weaver::run(call);
  return call.scratch_bytes;
}

// Queues the pass on `stream`, and leaves `device` current. `scratch` is 16-byte aligned. Returns null or an error.
WEAVER_EXPORT const char* weaver_cuda_run(const WeaverProblem* problem, void* scratch, int device, void* stream) {
  const weaver::Target target{scratch, static_cast<cudaStream_t>(stream)};
  weaver::Call call(*problem, &target);
  call.status = cudaSetDevice(device);
  return weaver::run(call);
}
