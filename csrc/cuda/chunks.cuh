// Products along the steps. Per group, the values are a (steps, nodes * width) matrix, and each warp works alone on
// 16 target steps of one chunk of its columns.
#pragma once

#include "call.cuh"
#include "panels.cuh"

namespace weaver {

constexpr int kChunkWarps = 2, kChunkThreads = kChunkWarps * kWarp, kChunkBlocks = 4;

// The warps' jobs for one source and target.
struct Chunks {
  Operand source, target;
  int64_t count, jobs;  // per group, and in all
  int slabs;            // of 16 target steps

  Chunks(const Call& call, const Operand& source, const Operand& target)
      : source(source),
        target(target),
        count(ceil_div(int64_t{source.nodes} * source.width, kChunkPanels * kPanelVectors * call.vector)),
        slabs(ceil_div(target.steps, kFragment)) {
    jobs = call.groups.count * count * slabs;
  }
};

WEAVER_DEVICE int64_t job_index() { return int64_t{blockIdx.x} * kChunkWarps + warp_index(); }

// Each warp has one or two tiles of 16 rows of a chunk in shared memory.
template <class T>
constexpr int kTilesBytes = kChunkWarps * kFragment * kChunkPitch<T> * sizeof(T);

template <class T>
WEAVER_DEVICE T* warp_tile(int which) {
  return reinterpret_cast<T*>(ptx::shared_memory()) + (which * kChunkWarps + warp_index()) * kFragment * kChunkPitch<T>;
}

template <class T>
class Chunk {
 public:
  // Heads come first, as they are neighbours in memory.
  WEAVER_DEVICE Chunk(const Chunks& chunks, const Groups& groups, int64_t job) : chunks_(chunks) {
    const int64_t head = job % groups.heads;
    job /= groups.heads;
    first_step = job % chunks.slabs * kFragment;
    job /= chunks.slabs;
    index = job % chunks.count;
    group = groups.at(job / chunks.count, head);
    first_node_ = index * kChunk<T> / chunks.source.width, first_column_ = index * kChunk<T> % chunks.source.width;
  }

  Group group;
  int64_t index;
  int first_step;  // of the target

  // Starts filling a tile with 16 steps of x.
  WEAVER_DEVICE void start(T* tile, const Operand& x, int step) const {
    const Matrix<T> source = matrix(x);
#pragma unroll 1
    for (int column = 0; column < kChunk<T>; column += kPanel<T>) {
      start_panel(tile + column, source, step, first_column_ + column);
    }
  }

  // target = source
  WEAVER_DEVICE void copy(T* tile) const {
    start(tile, chunks_.source, first_step);
    ptx::finish_copies();
    __syncwarp();
    const Matrix<T> target = matrix(chunks_.target);
#pragma unroll 1
    for (int column = 0; column < kChunk<T> && first_column_ + column < target.columns; column += kPanel<T>) {
      store_panel(target, first_step, first_column_ + column, tile + column, kChunkPitch<T>);
    }
  }

  // target = weights @ source. For each 16 source steps, weights_from(step) is called while they are on their way to
  // the tile, and arrived(step) once they are there.
  template <class WeightsFrom, class Arrived>
  WEAVER_DEVICE void mix(T* tile, WeightsFrom weights_from, Arrived arrived) const {
    Fragment sums[kChunkFragments<T>] = {};
#pragma unroll 1
    for (int step = 0; step < chunks_.source.steps; step += kFragment) {
      __syncwarp();
      start(tile, chunks_.source, step);
      WideWeights<T> weights;
      weights.set(weights_from(step));
      ptx::finish_copies();
      __syncwarp();
#pragma unroll
      for (int j = 0; j < kChunkFragments<T>; ++j) weights.add_product(sums[j], tile + j * kFragment, kChunkPitch<T>);
      arrived(step);
    }
    store_fragments(matrix(chunks_.target), first_step, first_column_, sums, tile);
  }

 private:
  WEAVER_DEVICE Matrix<T> matrix(const Operand& x) const {
    return x.by_step<T>(group, first_node_, ceil_div(first_column_ + kChunk<T>, x.width));
  }

  const Chunks& chunks_;
  int first_node_, first_column_;
};

}  // namespace weaver
