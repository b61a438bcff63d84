// The tiled family: Tanimoto scores of all pairs, computed a tile at a time and used at once.
//
// The score is symmetric in q and k, so each kernel serves either side as its "own" one.
#include <algorithm>

#include "call.cuh"
#include "sweep.cuh"

namespace weaver {
namespace {

constexpr int kDepthFragments = kMostTiledDepth / kFragment;
constexpr int kScoreColumns = 256;  // how many keys one block of `write_scores` takes

// Two blocks of 6 warps leave each thread 168 registers. Float32 has fewer warps, to stay within shared memory.
template <class T>
constexpr int kMostWarps = kIsFloat32<T> ? 4 : 6;

template <class T>
struct Pass {
  Side sides[2];  // queries and keys
  int tiles[2];   // blocks needed for a side's nodes; 0 for a side that the kernel leaves out
  int blocks;     // per group
  SharedLayout<T> layout;
  Groups groups;

  WEAVER_DEVICE Group group() const { return groups[blockIdx.x / blocks]; }
  WEAVER_DEVICE int block() const { return blockIdx.x % blocks; }

  WEAVER_DEVICE Sweep<T> sweep(int side, int tile) const {
    return Sweep<T>(layout, sides[side].records, sides[1 - side].records, blockIdx.x / blocks, tile);
  }
};

// own.result = scores @ other.values, for one tile and one chunk of columns.
template <int kSide, class T>
WEAVER_DEVICE void apply(const Pass<T>& pass, int block) {
  const Group group = pass.group();
  Sweep<T> sweep = pass.sweep(kSide, block % pass.tiles[kSide]);
  const Operand &values = pass.sides[1 - kSide].values, &result = pass.sides[kSide].result;
  const int first_column = block / pass.tiles[kSide] * kChunk<T>;
  const int panels = panels_in_chunk<T>(values.columns(), first_column);

  Fragment sums[kChunkFragments<T>] = {};
  sweep.start(0, values.by_node<T>(group), first_column, panels);
  sweep.run(values.nodes, [&](const auto& tile) {
    Fragment scores[kTileFragments];
    sweep.score(tile, [&](int j, int i, const Scored<float>& scored) { scores[j].held[i] = scored.score; });
#pragma unroll
    for (int j = 0; j < kTileFragments; ++j) {
      Weights<T> weights;
      weights.set(scores[j]);
      const T* rows = tile.values + j * kFragment * kChunkPitch<T>;
#pragma unroll
      for (int c = 0; c < kChunkFragments<T>; ++c) {
        if (c % kPanelFragments<T> == 0 && c / kPanelFragments<T> >= panels) break;
        weights.add_product(sums[c], rows + c * kFragment, kChunkPitch<T>);
      }
    }
  });
  if (sweep.has_rows) store_fragments(result.by_node<T>(group), sweep.first_row, first_column, sums, sweep.own_values);
}

template <class T>
__global__ void __launch_bounds__(kMostWarps<T> * kWarp, 2) apply_scores(const __grid_constant__ Pass<T> pass) {
  apply<0>(pass, pass.block());
}

// queries.result = scores
template <class T>
__global__ void __launch_bounds__(kMostWarps<T> * kWarp, 3) write_scores(const __grid_constant__ Pass<T> pass) {
  Sweep<T> sweep = pass.sweep(0, pass.block() % pass.tiles[0]);
  const int first = pass.block() / pass.tiles[0] * kScoreColumns;
  const Operand& result = pass.sides[0].result;
  Matrix<T> target = result.vectors<T>(pass.group());
  sweep.start(first, {}, 0, 0);
  sweep.run(min(result.width, first + kScoreColumns), [&](const auto& tile) {
    Fragment scores[kTileFragments];
    sweep.score(tile, [&](int j, int i, const Scored<float>& scored) { scores[j].held[i] = scored.score; });
    target.columns = min(result.width, tile.first + kTile);
    store_fragments(target, sweep.first_row, tile.first, scores, sweep.own_values);
  });
}

// The gradient of one block's q or k. The blocks of a group take the queries' tiles and then the keys'.
template <class T>
class VectorGradient {
 public:
  WEAVER_DEVICE explicit VectorGradient(const Pass<T>& pass)
      : side(pass.block() >= pass.tiles[0]),
        group(pass.group()),
        sweep(pass.sweep(side, pass.block() - side * pass.tiles[0])),
        pass_(pass) {}

  const int side;
  const Group group;
  Sweep<T> sweep;

  // Takes in a tile's d_scores, or any additive part of them.
  WEAVER_DEVICE void add(const typename Sweep<T>::Tile& tile, Fragment (&d_scores)[kTileFragments]) {
    sweep.score(tile, [&](int j, int i, const Scored<float>& scored) {
      d_norms_[i / 2 % 2] += d_scores[j].held[i] * scored.d_query_norm;
      d_scores[j].held[i] *= scored.d_dot;
    });
    const int pitch = pass_.layout.record;
#pragma unroll
    for (int j = 0; j < kTileFragments; ++j) {
      WideWeights<T> d_dots;
      d_dots.set(d_scores[j]);
#pragma unroll
      for (int c = 0; c < kDepthFragments; ++c) {
        if (c * kFragment >= pass_.sides[0].records.depth) break;
        d_dots.add_product(sums_[c], tile.records + j * kFragment * pitch + c * kFragment, pitch);
      }
    }
  }

  WEAVER_DEVICE void store() {
    if (!sweep.has_rows) return;
    const float twice[2] = {2 * sum_over_lanes(d_norms_[0], 4), 2 * sum_over_lanes(d_norms_[1], 4)};
#pragma unroll
    for (int c = 0; c < kDepthFragments; ++c) {
      if (c * kFragment >= pass_.sides[0].records.depth) break;
      const Fragment own =
          read_fragment(sweep.own_records + c * kFragment, pass_.layout.record, 1, kFragment, kFragment);
#pragma unroll
      for (int i = 0; i < Fragment::kHeld; ++i) sums_[c].held[i] += twice[i / 2 % 2] * own.held[i];
    }
    const Operand& d_vectors = pass_.sides[side].d_vectors;
    store_fragments(d_vectors.vectors<T>(group), sweep.first_row, 0, sums_, sweep.own_values);
  }

 private:
  const Pass<T>& pass_;
  Fragment sums_[kDepthFragments] = {};
  float d_norms_[2] = {};  // of this lane's two rows
};

// d_q and d_k, where d_scores = d_out @ u^T is formed chunk by chunk. Each group's last blocks form
// d_u = scores^T @ d_out.
template <class T>
__global__ void __launch_bounds__(kMostWarps<T> * kWarp, 2) attention_gradients(const __grid_constant__ Pass<T> pass) {
  if (const int block = pass.block() - pass.tiles[0] - pass.tiles[1]; block >= 0) return apply<1>(pass, block);
  VectorGradient<T> gradient(pass);
  Sweep<T>& sweep = gradient.sweep;
  const Operand &own = pass.sides[gradient.side].values, &other = pass.sides[1 - gradient.side].values;

  for (int first_column = 0; first_column < own.columns(); first_column += kChunk<T>) {
    const int panels = panels_in_chunk<T>(own.columns(), first_column);
    if (first_column) __syncthreads();
    sweep.start(0, other.by_node<T>(gradient.group), first_column, panels);
#pragma unroll 1
    for (int column = 0; column < kChunk<T>; column += kPanel<T>) {
      start_aligned_panel(sweep.own_values + column, own.by_node<T>(gradient.group), sweep.first_row,
                          first_column + column);
    }
    ptx::finish_copies();
    __syncwarp();
    Rows<T> rows[kChunkFragments<T>];
#pragma unroll
    for (int c = 0; c < kChunkFragments<T>; ++c) rows[c].load(sweep.own_values + c * kFragment, kChunkPitch<T>);

    sweep.run(other.nodes, [&](const auto& tile) {
      Fragment d_scores[kTileFragments] = {};
#pragma unroll
      for (int c = 0; c < kChunkFragments<T>; ++c) {
        if (c % kPanelFragments<T> == 0 && c / kPanelFragments<T> >= panels) break;
#pragma unroll
        for (int j = 0; j < kTileFragments; ++j) {
          rows[c].add_dots(d_scores[j], tile.values + (j * kChunkPitch<T> + c) * kFragment, kChunkPitch<T>);
        }
      }
      gradient.add(tile, d_scores);
    });
  }
  gradient.store();
}

// d_q and d_k, where d_scores are the queries' values.
template <class T>
__global__ void __launch_bounds__(kMostWarps<T> * kWarp, 2) score_gradients(const __grid_constant__ Pass<T> pass) {
  VectorGradient<T> gradient(pass);
  Sweep<T>& sweep = gradient.sweep;
  const Operand& given = pass.sides[0].values;
  const int64_t own_stride = gradient.side ? 1 : given.node, other_stride = gradient.side ? given.node : 1;
  const T* rows = given.start<T>(gradient.group) + sweep.first_row * own_stride;
  const int own = pass.sides[gradient.side].records.nodes - sweep.first_row;
  const int others = pass.sides[1 - gradient.side].records.nodes;

  sweep.start(0, {}, 0, 0);
  sweep.run(others, [&](const auto& tile) {
    Fragment d_scores[kTileFragments];
#pragma unroll
    for (int j = 0; j < kTileFragments; ++j) {
      const int first = tile.first + j * kFragment;
      d_scores[j] = read_fragment(rows + first * other_stride, own_stride, other_stride, own, others - first);
    }
    gradient.add(tile, d_scores);
  });
  gradient.store();
}

template <class T>
class Launcher {
 public:
  Launcher(Call& call, const Side& queries, const Side& keys) : call_(call), sides_{queries, keys} {}

  void apply() { launch("apply_scores", apply_scores<T>, {chunks(), 0}, kChunkPitch<T>, kPanelPitch<T>); }

  void write() {
    launch("write_scores", write_scores<T>, {ceil_div(sides_[1].records.nodes, kScoreColumns), 0}, 0, kPanelPitch<T>);
  }

  void differentiate_attention() {
    launch("attention_gradients", attention_gradients<T>, {1, 1 + chunks()}, kChunkPitch<T>, kChunkPitch<T>);
  }

  void differentiate_scores() {
    const int wanted[2] = {sides_[0].d_vectors.nodes > 0, sides_[1].d_vectors.nodes > 0};
    if (wanted[0] || wanted[1]) launch("score_gradients", score_gradients<T>, wanted, 0, kPanelPitch<T>);
  }

 private:
  int chunks() const { return ceil_div(sides_[1].values.columns(), kChunk<T>); }

  // More warps share each tile among more rows, but only a grid that fills a large card can afford them.
  int warps_per_block(const int (&blocks_per_tile)[2]) const {
    constexpr int kFullGrid = 256, kSchedulers = 4;
    int slabs = 0;
    int64_t blocks = 0;
    for (int side = 0; side < 2; ++side) {
      const int side_slabs = blocks_per_tile[side] ? ceil_div(sides_[side].records.nodes, kFragment) : 0;
      slabs = std::max(slabs, side_slabs);
      blocks += call_.groups.count * blocks_per_tile[side] * ceil_div(side_slabs, kMostWarps<T>);
    }
    return ceil_div(slabs, ceil_div(slabs, blocks >= kFullGrid ? kMostWarps<T> : kSchedulers));
  }

  void launch(const char* name, void (*kernel)(Pass<T>), const int (&blocks_per_tile)[2], int values_pitch,
              int own_values_pitch) {
    const int warps = warps_per_block(blocks_per_tile);
    Pass<T> pass = {};
    int64_t blocks = 0;
    for (int side = 0; side < 2; ++side) {
      pass.sides[side] = sides_[side];
      pass.tiles[side] = blocks_per_tile[side] ? ceil_div(sides_[side].records.nodes, warps * kFragment) : 0;
      blocks += int64_t{pass.tiles[side]} * blocks_per_tile[side];
    }
    pass.blocks = static_cast<int>(blocks), pass.groups = call_.groups;
    pass.layout = {sides_[0].records.template pitch<T>(), values_pitch, own_values_pitch};
    call_.launch(name, kernel, call_.groups.count * blocks, warps * kWarp, pass.layout.bytes(warps), pass);
  }

  Call& call_;
  const Side sides_[2];
};

}  // namespace

void tiled_forward(Call& call, const Side& queries, const Side& keys) {
  call.with_element_type([&](auto element) { Launcher<decltype(element)>(call, queries, keys).apply(); });
}

void tiled_backward(Call& call, const Side& queries, const Side& keys) {
  call.with_element_type(
      [&](auto element) { Launcher<decltype(element)>(call, queries, keys).differentiate_attention(); });
}

void scores_forward(Call& call, const Side& queries, const Side& keys) {
  call.with_element_type([&](auto element) { Launcher<decltype(element)>(call, queries, keys).write(); });
}

void scores_backward(Call& call, const Side& queries, const Side& keys) {
  call.with_element_type(
      [&](auto element) { Launcher<decltype(element)>(call, queries, keys).differentiate_scores(); });
}

}  // namespace weaver
