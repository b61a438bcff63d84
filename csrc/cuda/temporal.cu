// Products along the steps: u = temporal @ v, and its gradients. They also bring values into the layout of
// `Call::scratch_values`, so that odd widths and strides are met once here and not in every spatial tile.
//
// Per group, the values are a (steps, nodes * width) matrix. Each warp works alone on 16 target steps of one chunk.
#include "call.cuh"
#include "panels.cuh"

namespace weaver {
namespace {

constexpr int kWarps = 2, kResidentBlocks = 4;

struct Mix {
  Operand source, target;
  const float* weights;  // per group (target steps, source steps), or null to copy
  int target_stride, source_stride;
  Operand partner;  // shaped like the target
  float* parts;     // (groups, chunks, source steps, target steps): source @ partner^T; or null
  Groups groups;
  int64_t chunks, jobs;
  int slabs;  // of 16 target steps
};

template <class T>
WEAVER_DEVICE void start_chunk(T* chunk, const Matrix<T>& source, int first_step, int first_column) {
#pragma unroll 1
  for (int panel = 0; panel < kChunkPanels; ++panel) {
    start_panel(chunk + panel * kPanel<T>, source, first_step, first_column + panel * kPanel<T>);
  }
}

template <class T>
WEAVER_DEVICE void copy_chunk(const Matrix<T>& target, const Matrix<T>& source, int first_step, int first_column,
                              T* chunk) {
  start_chunk(chunk, source, first_step, first_column);
  ptx::finish_copies();
  __syncwarp();
#pragma unroll 1
  for (int column = 0; column < kChunk<T> && first_column + column < target.columns; column += kPanel<T>) {
    store_panel(target, first_step, first_column + column, chunk + column, kChunkPitch<T>);
  }
}

template <class T>
WEAVER_DEVICE Fragment dots_of_chunks(const T* left, const T* right) {
  Fragment dots = {};
#pragma unroll 2
  for (int column = 0; column < kChunk<T>; column += kFragment) {
    Rows<T> rows;
    rows.load(left + column, kChunkPitch<T>);
    rows.add_dots(dots, right + column, kChunkPitch<T>);
  }
  return dots;
}

template <class T>
__global__ void __launch_bounds__(kWarps * kWarp, kResidentBlocks) mix_steps(const __grid_constant__ Mix mix) {
  // Heads come first, as they are neighbours in memory.
  int64_t job = int64_t{blockIdx.x} * kWarps + warp_index();
  if (job >= mix.jobs) return;
  const int64_t head = job % mix.groups.heads;
  job /= mix.groups.heads;
  const int first_step = job % mix.slabs * kFragment;
  job /= mix.slabs;
  const int64_t chunk = job % mix.chunks;
  const Group group = mix.groups.at(job / mix.chunks, head);

  const int first_node = chunk * kChunk<T> / mix.source.width, first_column = chunk * kChunk<T> % mix.source.width;
  const int nodes = ceil_div(first_column + kChunk<T>, mix.source.width);
  const Matrix<T> source = mix.source.by_step<T>(group, first_node, nodes);
  const Matrix<T> target = mix.target.by_step<T>(group, first_node, nodes);
  constexpr int kTile = kFragment * kChunkPitch<T>;
  T* tile = reinterpret_cast<T*>(ptx::shared_memory()) + warp_index() * kTile;
  T* partner_tile = tile + kWarps * kTile;
  if (!mix.weights) return copy_chunk(target, source, first_step, first_column, tile);
  if (mix.parts) start_chunk(partner_tile, mix.partner.by_step<T>(group, first_node, nodes), first_step, first_column);

  Fragment sums[kChunkFragments<T>] = {};
  const int weight_count = source.rows * target.rows;
#pragma unroll 1
  for (int step = 0; step < source.rows; step += kFragment) {
    __syncwarp();
    start_chunk(tile, source, step, first_column);
    const float* corner =
        mix.weights + group.index * weight_count + first_step * mix.target_stride + step * mix.source_stride;
    WideWeights<T> weights;
    weights.set(
        read_fragment(corner, mix.target_stride, mix.source_stride, target.rows - first_step, source.rows - step));
    ptx::finish_copies();
    __syncwarp();
#pragma unroll
    for (int j = 0; j < kChunkFragments<T>; ++j) weights.add_product(sums[j], tile + j * kFragment, kChunkPitch<T>);

    if (!mix.parts) continue;
    const Fragment dots = dots_of_chunks(tile, partner_tile);
    float* part = mix.parts + (group.index * mix.chunks + chunk) * weight_count;
#pragma unroll
    for (int i = 0; i < Fragment::kHeld; ++i) {
      const int row = step + Fragment::row(i), column = first_step + Fragment::column(i);
      if (row < source.rows && column < target.rows) part[row * target.rows + column] = dots.held[i];
    }
  }
  store_fragments(target, first_step, first_column, sums, tile);
}

struct Total {
  const float* parts;  // (groups, chunks, count)
  float* sums;         // (groups, count)
  int64_t groups, chunks;
  int count;
};

constexpr int kTotalThreads = 128, kTotalLanes = 4;

__global__ void __launch_bounds__(kTotalThreads) sum_parts(const __grid_constant__ Total total) {
  const int64_t element = (int64_t{blockIdx.x} * kTotalThreads + threadIdx.x) / kTotalLanes;
  const bool inside = element < total.groups * total.count;
  const float* parts = total.parts + element / total.count * total.chunks * total.count + element % total.count;
  float sum = 0;
#pragma unroll 8
  for (int64_t chunk = threadIdx.x % kTotalLanes; chunk < (inside ? total.chunks : 0); chunk += kTotalLanes) {
    sum += parts[chunk * total.count];
  }
  sum = sum_over_lanes(sum, kTotalLanes);
  if (inside && threadIdx.x % kTotalLanes == 0) total.sums[element] = sum;
}

Mix plan(const Call& call, const Operand& source, const Operand& target) {
  Mix mix = {};
  mix.source = source, mix.target = target, mix.groups = call.groups;
  mix.chunks = ceil_div(int64_t{source.nodes} * source.width, kChunkPanels * kPanelVectors * call.vector);
  mix.slabs = ceil_div(target.steps, kFragment);
  mix.jobs = call.groups.count * mix.chunks * mix.slabs;
  return mix;
}

void launch(Call& call, const Mix& mix) {
  call.with_element_type([&](auto element) {
    using T = decltype(element);
    const int shared_bytes = (mix.parts ? 2 : 1) * kWarps * kFragment * kChunkPitch<T> * sizeof(T);
    call.launch(mix_steps<T>, ceil_div(mix.jobs, kWarps), kWarps * kWarp, shared_bytes, mix);
  });
}

}  // namespace

void copy_values(Call& call, const Operand& source, const Operand& target) { launch(call, plan(call, source, target)); }

void temporal_forward(Call& call, const Operand& v, const Operand& u) {
  Mix mix = plan(call, v, u);
  mix.weights = call.problem.temporal, mix.target_stride = v.steps, mix.source_stride = 1;
  launch(call, mix);
}

void temporal_backward(Call& call, const Operand& v, const Operand& d_u, const Operand& d_v) {
  Mix mix = plan(call, d_u, d_v);
  mix.weights = call.problem.temporal, mix.target_stride = 1, mix.source_stride = v.steps;
  const int count = d_u.steps * v.steps;
  mix.partner = v, mix.parts = call.take_scratch<float>(call.groups.count * mix.chunks * count);
  launch(call, mix);
  const Total total{mix.parts, call.problem.d_temporal, call.groups.count, mix.chunks, count};
  call.launch(sum_parts, ceil_div(total.groups * count * kTotalLanes, kTotalThreads), kTotalThreads, 0, total);
}

}  // namespace weaver
