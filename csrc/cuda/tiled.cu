// The tiled family: Tanimoto scores of all pairs, computed a tile at a time and used at once.
//
// The score is symmetric in q and k, so each kernel serves either side as its "own" one.
#include <algorithm>

#include "call.cuh"
#include "sweep.cuh"

namespace weaver {
namespace {

constexpr int kDepthFragments = 4;  // head widths up to 64
constexpr int kScoreColumns = 256;  // how many keys one block of `write_scores` takes
constexpr int kPackThreads = 128, kPackLanes = 8;

// Two blocks of 6 warps leave each thread 168 registers. Float32 has fewer warps, to stay within shared memory.
template <class T>
constexpr int kMostWarps = kIsFloat32<T> ? 4 : 6;

struct Packing {
  Operand vectors[2];
  Records records[2];
  Groups groups;
  float eps;
};

template <class T>
__global__ void __launch_bounds__(kPackThreads) pack_records(const __grid_constant__ Packing packing) {
  const int64_t item = (int64_t{blockIdx.x} * kPackThreads + threadIdx.x) / kPackLanes;
  const int queries = packing.records[0].nodes, both = queries + packing.records[1].nodes;
  const int64_t group = item / both;
  const int side = item % both >= queries, node = item % both - side * queries;
  const Operand& vectors = packing.vectors[side];
  const Records& records = packing.records[side];
  const T* from = vectors.start<T>(packing.groups[group]) + node * vectors.node;
  T* to = records.at<T>(group, node);

  const bool inside = group < packing.groups.count;
  float squared_norm = 0;
#pragma unroll 2
  for (int d = threadIdx.x % kPackLanes; inside && d < records.depth; d += kPackLanes) {
    const T x = d < vectors.width ? from[d] : T{};
    to[d] = x;
    squared_norm = fmaf(widen(x), widen(x), squared_norm);
  }
  const float tail[4] = {Tanimoto::norm_term(sum_over_lanes(squared_norm, kPackLanes), packing.eps)};
  if (inside && threadIdx.x % kPackLanes == 0) {
    Packet<float, 4>::rounded(tail).store(reinterpret_cast<float*>(to + records.depth));
  }
}

template <class T>
struct Pass {
  Side sides[2];  // the own side first; the gradient kernels take both in turn
  Records records[2];
  int tiles[2];  // blocks needed for a side's nodes
  int spans;     // blocks needed for a row of the result
  SharedLayout<T> layout;
  Groups groups;
};

// The work of a block of `apply_scores` or `write_scores`.
template <class T>
struct Span {
  WEAVER_DEVICE explicit Span(const Pass<T>& pass)
      : index(blockIdx.x / pass.tiles[0] % pass.spans),
        group(pass.groups[blockIdx.x / pass.tiles[0] / pass.spans]),
        sweep(pass.layout, pass.records[0], pass.records[1], group.index, blockIdx.x % pass.tiles[0]) {}

  const int index;
  const Group group;
  Sweep<T> sweep;
};

// own.result = scores @ other.values, one chunk of columns per block.
template <class T>
__global__ void __launch_bounds__(kMostWarps<T> * kWarp, 2) apply_scores(const __grid_constant__ Pass<T> pass) {
  Span<T> span(pass);
  Sweep<T>& sweep = span.sweep;
  const Operand &values = pass.sides[1].values, &result = pass.sides[0].result;
  const int first_column = span.index * kChunk<T>, panels = panels_in_chunk<T>(values.columns(), first_column);

  Fragment sums[kChunkFragments<T>] = {};
  sweep.start(0, values.by_node<T>(span.group), first_column, panels);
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
  if (sweep.has_rows)
    store_fragments(result.by_node<T>(span.group), sweep.first_row, first_column, sums, sweep.own_values);
}

// own.result = scores
template <class T>
__global__ void __launch_bounds__(kMostWarps<T> * kWarp, 3) write_scores(const __grid_constant__ Pass<T> pass) {
  Span<T> span(pass);
  Sweep<T>& sweep = span.sweep;
  const Operand& result = pass.sides[0].result;
  Matrix<T> target = result.by_node<T>(span.group);
  sweep.start(span.index * kScoreColumns, {}, 0, 0);
  sweep.run(min(result.width, (span.index + 1) * kScoreColumns), [&](const auto& tile) {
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
      : VectorGradient(pass, blockIdx.x % (pass.tiles[0] + pass.tiles[1])) {}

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
        if (c * kFragment >= pass_.records[0].depth) break;
        d_dots.add_product(sums_[c], tile.records + j * kFragment * pitch + c * kFragment, pitch);
      }
    }
  }

  WEAVER_DEVICE void store() {
    if (!sweep.has_rows) return;
    const float twice[2] = {2 * sum_over_lanes(d_norms_[0], 4), 2 * sum_over_lanes(d_norms_[1], 4)};
#pragma unroll
    for (int c = 0; c < kDepthFragments; ++c) {
      if (c * kFragment >= pass_.records[0].depth) break;
      const Fragment own =
          read_fragment(sweep.own_records + c * kFragment, pass_.layout.record, 1, kFragment, kFragment);
#pragma unroll
      for (int i = 0; i < Fragment::kHeld; ++i) sums_[c].held[i] += twice[i / 2 % 2] * own.held[i];
    }
    const Operand& d_vectors = pass_.sides[side].d_vectors;
    store_fragments(d_vectors.by_node<T>(group), sweep.first_row, 0, sums_, sweep.own_values);
  }

 private:
  WEAVER_DEVICE VectorGradient(const Pass<T>& pass, int tile)
      : side(tile >= pass.tiles[0]),
        group(pass.groups[blockIdx.x / (pass.tiles[0] + pass.tiles[1])]),
        sweep(pass.layout, pass.records[side], pass.records[1 - side], group.index, tile - side * pass.tiles[0]),
        pass_(pass) {}

  const Pass<T>& pass_;
  Fragment sums_[kDepthFragments] = {};
  float d_norms_[2] = {};  // of this lane's two rows
};

// d_q and d_k, where d_scores = d_out @ u^T is formed chunk by chunk.
template <class T>
__global__ void __launch_bounds__(kMostWarps<T> * kWarp, 2) attention_gradients(const __grid_constant__ Pass<T> pass) {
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
  const int own = pass.records[gradient.side].nodes - sweep.first_row, others = pass.records[1 - gradient.side].nodes;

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

// Packs q and k once, then launches kernels on them.
template <class T>
class Launcher {
 public:
  Launcher(Call& call, const Side& queries, const Side& keys) : call_(call) {
    pass_.sides[0] = queries, pass_.sides[1] = keys, pass_.groups = call.groups;
    for (int side = 0; side < 2; ++side) {
      const Operand& vectors = pass_.sides[side].vectors;
      Records& records = pass_.records[side];
      records = {nullptr, vectors.nodes, ceil_div(vectors.width, kFragment) * kFragment};
      records.data = call.take_scratch<T>(call.groups.count * records.nodes * records.pitch<T>());
    }
    const Packing packing{{queries.vectors, keys.vectors},
                          {pass_.records[0], pass_.records[1]},
                          call.groups,
                          static_cast<float>(call.problem.eps)};
    const int64_t items = call.groups.count * (queries.vectors.nodes + keys.vectors.nodes);
    call.launch(pack_records<T>, ceil_div(items * kPackLanes, kPackThreads), kPackThreads, 0, packing);
  }

  void swap_sides() {
    std::swap(pass_.sides[0], pass_.sides[1]);
    std::swap(pass_.records[0], pass_.records[1]);
  }

  void apply() {
    pass_.spans = ceil_div(pass_.sides[1].values.columns(), kChunk<T>);
    launch(apply_scores<T>, 1, kChunkPitch<T>, kPanelPitch<T>);
  }

  void write() {
    pass_.spans = ceil_div(pass_.records[1].nodes, kScoreColumns);
    launch(write_scores<T>, 1, 0, kPanelPitch<T>);
  }

  void differentiate_attention() {
    pass_.spans = 1;
    launch(attention_gradients<T>, 2, kChunkPitch<T>, kChunkPitch<T>);
  }

  void differentiate_scores() {
    pass_.spans = 1;
    launch(score_gradients<T>, 2, 0, kPanelPitch<T>);
  }

 private:
  // More warps share each tile among more rows, but only a grid that fills a large card can afford them.
  int warps_per_block(int nodes) const {
    constexpr int kFullGrid = 256, kSchedulers = 4;
    const int slabs = ceil_div(nodes, kFragment);
    const bool large = call_.groups.count * pass_.spans * ceil_div(slabs, kMostWarps<T>) >= kFullGrid;
    return ceil_div(slabs, ceil_div(slabs, large ? kMostWarps<T> : kSchedulers));
  }

  void launch(void (*kernel)(Pass<T>), int own_sides, int values_pitch, int own_values_pitch) {
    const int nodes[2] = {pass_.records[0].nodes, own_sides == 2 ? pass_.records[1].nodes : 0};
    const int warps = warps_per_block(std::max(nodes[0], nodes[1]));
    for (int side = 0; side < 2; ++side) pass_.tiles[side] = ceil_div(nodes[side], warps * kFragment);
    pass_.layout = {pass_.records[0].template pitch<T>(), values_pitch, own_values_pitch};
    const int64_t blocks = call_.groups.count * pass_.spans * (pass_.tiles[0] + pass_.tiles[1]);
    call_.launch(kernel, blocks, warps * kWarp, pass_.layout.bytes(warps), pass_);
  }

  Call& call_;
  Pass<T> pass_ = {};
};

}  // namespace

void tiled_forward(Call& call, const Side& queries, const Side& keys) {
  call.with_element_type([&](auto element) { Launcher<decltype(element)>(call, queries, keys).apply(); });
}

void tiled_backward(Call& call, const Side& queries, const Side& keys) {
  call.with_element_type([&](auto element) {
    Launcher<decltype(element)> launcher(call, queries, keys);
    launcher.differentiate_attention();
    launcher.swap_sides();
    launcher.apply();  // d_u = scores^T @ d_out
  });
}

void scores_forward(Call& call, const Side& queries, const Side& keys) {
  call.with_element_type([&](auto element) { Launcher<decltype(element)>(call, queries, keys).write(); });
}

void scores_backward(Call& call, const Side& queries, const Side& keys) {
  call.with_element_type(
      [&](auto element) { Launcher<decltype(element)>(call, queries, keys).differentiate_scores(); });
}

}  // namespace weaver
