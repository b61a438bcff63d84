// The loop that the tiled kernels share. Each warp owns 16 nodes of one side, and the block's warps together stream
// the other side past them, in tiles of 32 nodes that are copied while the previous one is in use.
#pragma once

#include "panels.cuh"
#include "scores.cuh"

namespace weaver {

constexpr int kTileFragments = 2, kTile = kTileFragments * kFragment;
static_assert(Records::kDepthStep == kFragment);

// The sizes, in elements, of the parts of a block's shared memory.
template <class T>
struct SharedLayout {
  int record;      // pitch of both sides' records
  int values;      // pitch of the other side's values; 0 without them
  int own_values;  // pitch of each warp's own values, or of its panel for results

  __host__ __device__ int stage() const { return kTile * (record + values); }
  __host__ __device__ int warp() const { return kFragment * (record + own_values); }
  int bytes(int warps) const { return (2 * stage() + warps * warp()) * sizeof(T); }
};

template <class T>
class Sweep {
 public:
  // A tile of the other side, in shared memory. Nodes past the last are zeros.
  struct Tile {
    int first;
    const T *records, *values;
  };

  WEAVER_DEVICE Sweep(const SharedLayout<T>& layout, const Records& own, const Records& other, int64_t group, int tile)
      : first_row((tile * (blockDim.x / kWarp) + warp_index()) * kFragment),
        has_rows(first_row < own.nodes),
        own_records(stages() + 2 * layout.stage() + warp_index() * layout.warp()),
        own_values(own_records + kFragment * layout.record),
        layout_(layout),
        other_(other),
        other_records_(other.at<T>(group, 0)) {
    if (has_rows)
      start_records(own_records, own.at<T>(group, first_row), kFragment, own.nodes - first_row, lane_index(), kWarp);
  }

  const int first_row;
  const bool has_rows;  // a warp without any still helps to copy
  T *const own_records, *const own_values;

  // Starts the copy of the first tile. From each node, `panels` panels of `values` are taken.
  WEAVER_DEVICE void start(int first, const Matrix<T>& values, int first_column, int panels) {
    first_ = first, values_ = values, first_column_ = first_column, panels_ = panels;
    start_tile(first, 0);
  }

  // Calls visit(tile) up to node `end`. The whole block calls it, and needs a barrier before the next `start`.
  template <class Visit>
  WEAVER_DEVICE void run(int end, Visit visit) const {
    for (int first = first_, stage = 0; first < end; first += kTile, stage ^= 1) {
      ptx::finish_copies();
      __syncthreads();  // this tile has arrived, and everyone is done with the previous one
      if (first + kTile < end) start_tile(first + kTile, stage ^ 1);
      const T* records = stages() + stage * layout_.stage();
      if (has_rows) visit(Tile{first, records, records + kTile * layout_.record});
    }
  }

  // Calls use(j, i, scored) for element i of the tile's fragment j.
  template <class Use>
  WEAVER_DEVICE void score(const Tile& tile, Use use) const {
    const int pitch = layout_.record;
    Fragment dots[kTileFragments] = {};
#pragma unroll 1
    for (int d = 0; d < other_.depth; d += kFragment) {
      Rows<T> rows;
      rows.load(own_records + d, pitch);
#pragma unroll
      for (int j = 0; j < kTileFragments; ++j) rows.add_dots(dots[j], tile.records + j * kFragment * pitch + d, pitch);
    }
#pragma unroll
    for (int j = 0; j < kTileFragments; ++j) {
#pragma unroll
      for (int i = 0; i < Fragment::kHeld; ++i) {
        const float own = norm_term(own_records, Fragment::row(i));
        const float other = norm_term(tile.records, j * kFragment + Fragment::column(i));
        use(j, i, Tanimoto::evaluate(dots[j].held[i], own, other, 1.0f));
      }
    }
  }

 private:
  static WEAVER_DEVICE T* stages() { return reinterpret_cast<T*>(ptx::shared_memory()); }

  WEAVER_DEVICE float norm_term(const T* records, int node) const {
    return *reinterpret_cast<const float*>(records + node * layout_.record + other_.depth);
  }

  WEAVER_DEVICE void start_records(T* to, const T* from, int count, int remaining, int thread, int threads) const {
    const int present = min(count, remaining) * layout_.record;
#pragma unroll 1
    for (int i = thread * kVector<T>; i < count * layout_.record; i += threads * kVector<T>) {
      ptx::start_copy(to + i, from + i, i < present ? kVectorBytes : 0);
    }
  }

  WEAVER_DEVICE void start_tile(int first, int stage) const {
    T* records = stages() + stage * layout_.stage();
    const T* from = other_records_ + int64_t{first} * layout_.record;
    start_records(records, from, kTile, other_.nodes - first, threadIdx.x, blockDim.x);
#pragma unroll 1
    for (int piece = warp_index(); piece < kTileFragments * panels_; piece += blockDim.x / kWarp) {
      const int row = piece % kTileFragments * kFragment, column = piece / kTileFragments * kPanel<T>;
      T* panel = records + kTile * layout_.record + row * kChunkPitch<T> + column;
      start_aligned_panel(panel, values_, first + row, first_column_ + column);
    }
  }

  const SharedLayout<T> layout_;
  const Records other_;
  const T* const other_records_;
  Matrix<T> values_;
  int first_, first_column_, panels_;
};

}  // namespace weaver
