// One call into the library: its problem, its scratch memory and its launches.
#pragma once

#include <stdio.h>
#include <string.h>

#include <initializer_list>

#include "../common/problem.h"
#include "operand.cuh"
#include "scores.cuh"

namespace weaver {

// Head widths of q and k.
constexpr int kMostDepth = 256, kMostTiledDepth = 64;

struct Target {
  void* scratch;
  cudaStream_t stream;
};

// What a pass takes. backends/cuda.py mirrors it.
struct Schedule {
  int64_t scratch_bytes;
  char kernels[512];  // a name for each launch, each followed by a space
};

// Kernels are chosen by the problem's sizes and strides and by `aligned`, never by addresses. So the walk that fills
// in a schedule takes the same turns as each later one that has a target to launch on.
class Call {
 public:
  Call(const WeaverProblem& problem, bool aligned, const Target* target, Schedule* schedule)
      : problem(problem),
        backward(problem.pass == kAttentionBackward || problem.pass == kScoresBackward),
        groups{problem.batch * problem.slices * problem.heads, problem.slices, problem.heads},
        element_bytes(problem.dtype == kFloat32 ? 4 : 2),
        vector(kVectorBytes / element_bytes),
        aligned_(aligned),
        target_(target),
        schedule_(schedule) {}

  const WeaverProblem& problem;
  const bool backward;
  const Groups groups;
  const int element_bytes, vector;
  const char* failure = nullptr;  // the first, after which nothing is launched

  void check(cudaError_t status) {
    if (status != cudaSuccess && !failure) failure = cudaGetErrorString(status);
  }

  Scoring scoring(double logit_scale) const {
    return {static_cast<WeaverScore>(problem.score), static_cast<float>(logit_scale), static_cast<float>(problem.eps)};
  }

  Operand input(const WeaverTensor& x, int64_t nodes, int64_t steps, int64_t width) const {
    Operand operand = result(x, nodes, steps, width);
    if (!aligned_) operand.node_alignment = 1;
    return operand;
  }

  Operand result(const WeaverTensor& x, int64_t nodes, int64_t steps, int64_t width) const {
    const int64_t bits = vector | x.batch | x.slice | x.head | x.node;
    return {x.data,
            x.batch,
            x.slice,
            x.head,
            x.node,
            x.step,
            static_cast<int>(nodes),
            static_cast<int>(steps),
            static_cast<int>(width),
            static_cast<int>(bits & -bits)};
  }

  template <class T>
  T* take_scratch(int64_t count) {
    const uintptr_t address = (target_ ? reinterpret_cast<uintptr_t>(target_->scratch) : 0) + scratch_bytes_;
    scratch_bytes_ += ceil_div<int64_t>(count * sizeof(T), kScratchAlignment) * kScratchAlignment;
    if (schedule_) schedule_->scratch_bytes = scratch_bytes_;
    return reinterpret_cast<T*>(address);
  }

  // Values for each output step, with each node's steps end to end from an aligned start.
  Operand scratch_values(int64_t nodes) {
    const int64_t node = ceil_div(problem.out_steps * problem.width, vector) * vector, head = nodes * node;
    char* data = take_scratch<char>(groups.count * head * element_bytes);
    const int64_t slice = problem.heads * head;
    const WeaverTensor values{data, problem.slices * slice, slice, problem.width, node, head};
    return result(values, nodes, problem.out_steps, problem.width);
  }

  Records scratch_records(int64_t nodes) {
    const int depth = ceil_div(static_cast<int>(problem.depth), Records::kDepthStep) * Records::kDepthStep;
    char* data = take_scratch<char>(groups.count * nodes * (depth + vector) * element_bytes);
    return {data, static_cast<int>(nodes), depth};
  }

  // Calls `action` with a value of the problem's element type.
  template <class Action>
  void with_element_type(Action action) const {
    if (problem.dtype == kFloat32) action(float{});
    else if (problem.dtype == kBFloat16) action(BFloat16{});
    else action(Float16{});
  }

  // With the dtype, `name` tells the kernel's instance from all others. Grids have one axis, the only one that is not
  // limited to 65,535 blocks.
  template <class Arguments>
  void launch(const char* name, void (*kernel)(Arguments), int64_t blocks, int threads, int shared_bytes,
              const Arguments& arguments) {
    if (!failure && blocks > INT32_MAX) failure = "it covers grids of up to 2,147,483,647 blocks";
    if (schedule_) {
      const size_t used = strlen(schedule_->kernels);
      snprintf(schedule_->kernels + used, sizeof schedule_->kernels - used, "%s ", name);
    }
    if (failure || !target_) return;
    if (shared_bytes > kDefaultSharedBytes) {
      // Always the same limit, so that two host threads cannot lower it for each other.
      check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kMostSharedBytes));
      if (failure) return;
    }
    void* pointers[] = {const_cast<Arguments*>(&arguments)};
    const dim3 grid(static_cast<unsigned>(blocks)), block(threads);
    check(cudaLaunchKernel(kernel, grid, block, pointers, shared_bytes, target_->stream));
  }

 private:
  static constexpr int kScratchAlignment = 128;
  static constexpr int kDefaultSharedBytes = 48 * 1024;
  static constexpr int kMostSharedBytes = 99 * 1024;  // what every card from sm_80 on grants a block
  const bool aligned_;
  const Target* const target_;
  Schedule* const schedule_;
  int64_t scratch_bytes_ = 0;
};

// The queries or the keys of a spatial pass. A part that the pass lacks has no nodes, here and below.
struct Side {
  Operand vectors, d_vectors;  // q and d_q, or k and d_k
  Operand values;              // d_out, or u = factor @ v; flattened, and with node vectors for the tiled family
  Operand result;              // out, or d_u
  Records records;             // for the tiled family
};

// The temporal factor. The nodes of its operands are steps.
struct Factor {
  Operand queries, keys;
  Scoring scoring;
  float out_scale;
  bool causal;
  Scored<float>* scored;  // (groups, out steps, steps), without out_scale; only the backward pass records them

  WEAVER_DEVICE bool has(int row, int step) const { return row < queries.nodes && step < keys.nodes; }
  WEAVER_DEVICE int64_t place(int64_t matrix, int row, int step) const {
    return (matrix * queries.nodes + row) * keys.nodes + step;
  }
};

struct Transfer {
  Operand source, target;
};

// prepare.cu: mix.target = factor @ mix.source, copy.target = copy.source, and both sides' records.
void prepare(Call& call, const Side& queries, const Side& keys, const Factor& factor, const Transfer& mix,
             const Transfer& copy);

// tiled.cu: Tanimoto scores over all pairs.
void tiled_forward(Call& call, const Side& queries, const Side& keys);
void tiled_backward(Call& call, const Side& queries, const Side& keys);
void scores_forward(Call& call, const Side& queries, const Side& keys);
void scores_backward(Call& call, const Side& queries, const Side& keys);

// gathered.cu: any score over the allowed pairs.
void gathered_forward(Call& call, const Side& queries, const Side& keys);
void gathered_backward(Call& call, const Side& queries, const Side& keys);

// temporal_gradients.cu: from d_u, which `unmix` takes to d_v.
void temporal_backward(Call& call, const Factor& factor, const Transfer& unmix, const Operand& v, const Operand& d_q_t,
                       const Operand& d_k_t);

}  // namespace weaver
