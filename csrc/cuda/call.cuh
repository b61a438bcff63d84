// One call into the library: its problem, its scratch memory and its launches.
#pragma once

#include <initializer_list>

#include "../common/problem.h"
#include "operand.cuh"

namespace weaver {

// Every call is walked twice: without a target, which only counts the scratch memory, and then with one.
struct Target {
  void* scratch;
  cudaStream_t stream;
};

class Call {
 public:
  Call(const WeaverProblem& problem, const Target* target)
      : problem(problem),
        groups{problem.batch * problem.slices * problem.heads, problem.slices, problem.heads},
        element_bytes(problem.dtype == kFloat32 ? 4 : 2),
        vector(kVectorBytes / element_bytes),
        target_(target) {}

  const WeaverProblem& problem;
  const Groups groups;
  const int element_bytes, vector;
  int64_t scratch_bytes = 0;
  cudaError_t status = cudaSuccess;  // the first failure, after which nothing is launched

  template <class T>
  T* take_scratch(int64_t count) {
    const uintptr_t address = (target_ ? reinterpret_cast<uintptr_t>(target_->scratch) : 0) + scratch_bytes;
    scratch_bytes += ceil_div<int64_t>(count * sizeof(T), kScratchAlignment) * kScratchAlignment;
    return reinterpret_cast<T*>(address);
  }

  Operand operand(const WeaverTensor& x, int64_t nodes, int64_t steps, int64_t width) const {
    const auto stride = [](int64_t value, int64_t size) { return size == 1 ? 0 : value; };
    Operand result{x.data,
                   stride(x.batch, problem.batch),
                   stride(x.slice, problem.slices),
                   stride(x.head, problem.heads),
                   stride(x.node, nodes),
                   stride(x.step, steps),
                   static_cast<int>(nodes),
                   static_cast<int>(steps),
                   static_cast<int>(width),
                   0};
    const int64_t first = reinterpret_cast<uintptr_t>(x.data) / element_bytes;
    const int64_t bits = vector | first | result.batch | result.slice | result.head | result.node;
    result.node_alignment = static_cast<int>(bits & -bits);
    return result;
  }

  // Values in scratch memory, with each node's steps end to end from an aligned start.
  Operand scratch_values(int64_t nodes, int64_t steps) {
    const int64_t node = ceil_div(steps * problem.width, vector) * vector, head = nodes * node;
    char* data = take_scratch<char>(groups.count * head * element_bytes);
    const int64_t slice = problem.heads * head;
    return operand({data, problem.slices * slice, slice, problem.width, node, head}, nodes, steps, problem.width);
  }

  // Calls `action` with a value of the problem's element type.
  template <class Action>
  void with_element_type(Action action) const {
    if (problem.dtype == kFloat32) action(float{});
    else if (problem.dtype == kBFloat16) action(BFloat16{});
    else action(Float16{});
  }

  // Grids have one axis, the only one that is not limited to 65,535 blocks.
  template <class Arguments>
  void launch(void (*kernel)(Arguments), int64_t blocks, int threads, int shared_bytes, const Arguments& arguments) {
    if (status == cudaSuccess && blocks > INT32_MAX) status = cudaErrorInvalidConfiguration;
    if (status != cudaSuccess || !target_) return;
    if (shared_bytes > kDefaultSharedBytes) {
      // Always the same limit, so that two host threads cannot lower it for each other.
      status = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kMostSharedBytes);
      if (status != cudaSuccess) return;
    }
    void* pointers[] = {const_cast<Arguments*>(&arguments)};
    const dim3 grid(static_cast<unsigned>(blocks)), block(threads);
    status = cudaLaunchKernel(kernel, grid, block, pointers, shared_bytes, target_->stream);
  }

 private:
  static constexpr int kScratchAlignment = 128;
  static constexpr int kDefaultSharedBytes = 48 * 1024;
  static constexpr int kMostSharedBytes = 99 * 1024;  // what every card from sm_80 on grants a block
  const Target* target_;
};

// The queries or the keys of a spatial pass.
struct Side {
  Operand vectors, d_vectors;  // q and d_q, or k and d_k
  Operand values;              // d_out, or u = temporal @ v; flattened, and with node vectors for the tiled family
  Operand result;              // out, or d_u
};

// tiled.cu: Tanimoto scores over all pairs.
void tiled_forward(Call& call, const Side& queries, const Side& keys);
void tiled_backward(Call& call, const Side& queries, const Side& keys);
void scores_forward(Call& call, const Side& queries, const Side& keys);
void scores_backward(Call& call, const Side& queries, const Side& keys);

// gathered.cu: any score over the allowed pairs.
void gathered_forward(Call& call, const Side& queries, const Side& keys);
void gathered_backward(Call& call, const Side& queries, const Side& keys);

// temporal.cu: products along the steps.
void copy_values(Call& call, const Operand& source, const Operand& target);
void temporal_forward(Call& call, const Operand& v, const Operand& u);
void temporal_backward(Call& call, const Operand& v, const Operand& d_u, const Operand& d_v);

}  // namespace weaver
