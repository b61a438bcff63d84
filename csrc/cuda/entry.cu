// The library's C interface, and the order of each pass's launches. Nothing here allocates or waits for the device.
#include <algorithm>

#include "call.cuh"

namespace weaver {
namespace {

// Nodes and columns are counted in 32 bits, with room for a sum of two.
constexpr int64_t kMostNodes = 1'000'000'000, kMostSteps = 1 << 15, kMostWidth = 1 << 15;

bool is_attention(const WeaverProblem& problem) {
  return problem.pass == kAttentionForward || problem.pass == kAttentionBackward;
}

bool is_tiled(const WeaverProblem& problem) { return problem.score == kTanimoto && problem.mask.edges < 0; }

// Null, or the limit that the problem's sizes pass.
const char* passed_limit(const WeaverProblem& problem) {
  static_assert(kMostTiledDepth == 64 && kMostDepth == 256);
  if (is_tiled(problem) && problem.depth > kMostTiledDepth) {
    return "without a mask it covers Tanimoto scores of head widths up to 64";
  }
  if (problem.depth > kMostDepth) return "it covers queries and keys of head widths up to 256";
  if (std::max(problem.width, problem.temporal_depth) > kMostWidth) return "it covers head widths up to 32,768";
  if (std::max(problem.steps, problem.out_steps) > kMostSteps) return "it covers up to 32,768 steps";
  if (std::max(problem.queries, problem.keys) > kMostNodes) return "it covers up to 1,000,000,000 nodes";
  return nullptr;
}

Side side_of(Call& call, const WeaverTensor& vectors, const WeaverTensor& d_vectors, int64_t nodes) {
  Side side = {};
  side.vectors = call.input(vectors, nodes, 1, call.problem.depth);
  if (d_vectors.data && call.backward) side.d_vectors = call.result(d_vectors, nodes, 1, call.problem.depth);
  if (is_tiled(call.problem)) side.records = call.scratch_records(nodes);
  return side;
}

Factor factor_of(Call& call) {
  const WeaverProblem& problem = call.problem;
  const int64_t depth = problem.temporal_depth, pairs = call.groups.count * problem.out_steps * problem.steps;
  return {call.input(problem.q_t, problem.out_steps, 1, depth),
          call.input(problem.k_t, problem.steps, 1, depth),
          call.scoring(1 / sqrt(static_cast<double>(depth))),
          static_cast<float>(problem.out_scale),
          problem.causal_steps != 0,
          call.backward ? call.take_scratch<Scored<float>>(pairs) : nullptr};
}

void run_scores(Call& call, Side queries, Side keys) {
  const WeaverProblem& problem = call.problem;
  prepare(call, queries, keys, {}, {}, {});
  if (call.backward) {
    queries.values = call.input(problem.d_out, problem.queries, 1, problem.keys);
    scores_backward(call, queries, keys);
  } else {
    queries.result = call.result(problem.out, problem.queries, 1, problem.keys);
    scores_forward(call, queries, keys);
  }
}

void run_attention(Call& call, Side queries, Side keys) {
  const WeaverProblem& problem = call.problem;
  const bool tiled = is_tiled(problem), temporal = problem.temporal_depth > 0;
  const Operand v = call.input(problem.v, problem.keys, problem.steps, problem.width);
  const Factor factor = temporal ? factor_of(call) : Factor{};
  const Transfer mix = temporal ? Transfer{v, call.scratch_values(problem.keys)} : Transfer{};
  keys.values = (temporal ? mix.target : v).flattened();
  if (!call.backward) {
    prepare(call, queries, keys, factor, mix, {});
    queries.result = call.result(problem.out, problem.queries, problem.out_steps, problem.width).flattened();
    return (tiled ? tiled_forward : gathered_forward)(call, queries, keys);
  }

  const Operand d_out = call.input(problem.d_out, problem.queries, problem.out_steps, problem.width);
  const bool usable = tiled ? d_out.flattened().has_node_vectors(call.vector) : d_out.flattened().steps == 1;
  const Transfer copy = usable ? Transfer{} : Transfer{d_out, call.scratch_values(problem.queries)};
  queries.values = (usable ? d_out : copy.target).flattened();
  prepare(call, queries, keys, factor, mix, copy);

  const Operand d_v = call.result(problem.d_v, problem.keys, problem.steps, problem.width);
  const Operand d_u = temporal ? call.scratch_values(problem.keys) : d_v;
  keys.result = d_u.flattened();
  (tiled ? tiled_backward : gathered_backward)(call, queries, keys);
  if (!temporal) return;
  temporal_backward(call, factor, {d_u, d_v}, v, call.result(problem.d_q_t, problem.out_steps, 1, factor.keys.width),
                    call.result(problem.d_k_t, problem.steps, 1, factor.keys.width));
}

// Null, or what went wrong.
const char* run(Call& call) {
  const WeaverProblem& problem = call.problem;
  if (const char* limit = passed_limit(problem)) return limit;
  const Side queries = side_of(call, problem.q, problem.d_q, problem.queries);
  const Side keys = side_of(call, problem.k, problem.d_k, problem.keys);
  (is_attention(problem) ? run_attention : run_scores)(call, queries, keys);
  return call.failure;
}

__global__ void do_nothing() {}

}  // namespace
}  // namespace weaver

#define WEAVER_EXPORT extern "C" __attribute__((visibility("default")))

WEAVER_EXPORT int64_t weaver_interface_bytes() { return WEAVER_INTERFACE_BYTES; }

WEAVER_EXPORT int weaver_cuda_runtime_version() { return CUDART_VERSION; }

// Starts the runtime and loads a kernel. Returns null, or why that fails with this driver and device.
WEAVER_EXPORT const char* weaver_cuda_try_device(int device) {
  cudaFuncAttributes attributes;
  cudaError_t status = cudaSetDevice(device);
  if (status == cudaSuccess) status = cudaFuncGetAttributes(&attributes, weaver::do_nothing);
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

// Walks a pass without a GPU, and writes down what it would take. Of the addresses, it matters only which are null.
// `aligned` says whether all inputs start on a 16-byte boundary. Returns null, or why the pass cannot run.
WEAVER_EXPORT const char* weaver_cuda_schedule(const void* planned, const void* addresses, int aligned,
                                               weaver::Schedule* schedule) {
  const WeaverProblem problem = weaver_bind(planned, addresses);
  *schedule = {};
  weaver::Call call(problem, aligned, nullptr, schedule);
  return weaver::run(call);
}

// Queues a pass on `stream`, and leaves `device` current. `scratch` is 16-byte aligned, and as large as the schedule
// says. Returns null or an error.
WEAVER_EXPORT const char* weaver_cuda_run(const void* planned, const void* addresses, int aligned, void* scratch,
                                          int device, void* stream) {
  const WeaverProblem problem = weaver_bind(planned, addresses);
  const weaver::Target target{scratch, static_cast<cudaStream_t>(stream)};
  weaver::Call call(problem, aligned, &target, nullptr);
  call.check(cudaSetDevice(device));
  return weaver::run(call);
}
