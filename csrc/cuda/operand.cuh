// Tensors as the kernels address them.
#pragma once

#include "numbers.cuh"

namespace weaver {

// One attention problem of its own: a (batch, slice, head).
struct Group {
  int64_t index, batch, slice, head;
};

struct Groups {
  int64_t count, slices, heads;

  WEAVER_DEVICE Group at(int64_t outer, int64_t head) const {
    return {outer * heads + head, outer / slices, outer % slices, head};
  }
  WEAVER_DEVICE Group operator[](int64_t index) const { return at(index / heads, index % heads); }
};

constexpr int kOneRun = INT32_MAX;

// A matrix whose rows consist of runs of neighbouring elements.
template <class T>
struct Matrix {
  T* data;
  int64_t row_stride, run_stride;
  int rows, columns, run;
  bool vectors;  // 16-byte accesses are aligned and stay within a run

  WEAVER_DEVICE T* at(int row, int column) const {
    return data + row * row_stride + (column < run ? column : column / run * run_stride + column % run);
  }
};

// For each group, (nodes, steps, width) elements. Strides count elements.
struct Operand {
  void* data;
  int64_t batch, slice, head, node, step;
  int nodes, steps, width;
  int node_alignment;  // the most elements, up to 16 bytes, to which every node's start is aligned

  __host__ __device__ int columns() const { return steps * width; }

  // The same for every step's start and end.
  __host__ __device__ int run_alignment() const {
    const int bits = node_alignment | width | static_cast<int>(step % kVectorBytes);
    return bits & -bits;
  }

  __host__ __device__ bool has_node_vectors(int vector) const {
    return (steps == 1 ? node_alignment : run_alignment()) == vector;
  }

  // As one long step, if the steps lie end to end.
  Operand flattened() const {
    return step == width ? Operand{data, batch, slice, head, node, 0, nodes, 1, columns(), node_alignment} : *this;
  }

  template <class T>
  WEAVER_DEVICE T* start(const Group& group) const {
    return static_cast<T*>(data) + group.batch * batch + group.slice * slice + group.head * head;
  }

  // (nodes, steps * width)
  template <class T>
  WEAVER_DEVICE Matrix<T> by_node(const Group& group) const {
    const int run = steps == 1 ? kOneRun : width;
    return {start<T>(group), node, step, nodes, columns(), run, has_node_vectors(kVector<T>)};
  }

  // (nodes, width), for an operand of one step. Saying so spares the code for divisions.
  template <class T>
  WEAVER_DEVICE Matrix<T> vectors(const Group& group) const {
    return {start<T>(group), node, 0, nodes, width, kOneRun, node_alignment == kVector<T>};
  }

  // (steps, count * width), for up to `count` nodes from `first` on.
  template <class T>
  WEAVER_DEVICE Matrix<T> by_step(const Group& group, int first, int count) const {
    const int columns = min(count, nodes - first) * width;
    return {start<T>(group) + first * node, step, node, steps, columns, width, run_alignment() == kVector<T>};
  }
};

// The q or k of all groups, as (groups, nodes) records. A record is the vector, padded with zeros to a multiple of 16
// elements, and then 16 bytes that start with its float32 norm term and also keep shared memory's banks apart.
struct Records {
  static constexpr int kDepthStep = 16;
  void* data;
  int nodes, depth;  // the depth is padded

  template <class T>
  __host__ __device__ int pitch() const {
    return depth + kVector<T>;
  }
  template <class T>
  WEAVER_DEVICE T* at(int64_t group, int node) const {
    return static_cast<T*>(data) + (group * nodes + node) * pitch<T>();
  }
};

}  // namespace weaver
