// The backward pass of u = factor @ v, from the scores and derivatives that `prepare` recorded.
#include "chunks.cuh"

namespace weaver {
namespace {

// d_factor = d_u @ v^T is a sum over all columns, of which each chunk leaves its part.
struct Parts {
  float* data;  // (groups, chunks, out steps, steps)
  int64_t chunks;

  WEAVER_DEVICE float* at(const Factor& factor, int64_t group, int64_t chunk, int row, int step) const {
    return data + factor.place(group * chunks + chunk, row, step);
  }
};

struct Unmix {
  Groups groups;
  Factor factor;
  Chunks chunks;  // from d_u to d_v
  Operand v;
  Parts parts;
};

template <class T>
WEAVER_DEVICE Fragment dots_of_tiles(const T* left, const T* right) {
  Fragment dots = {};
#pragma unroll 2
  for (int column = 0; column < kChunk<T>; column += kFragment) {
    Rows<T> rows;
    rows.load(left + column, kChunkPitch<T>);
    rows.add_dots(dots, right + column, kChunkPitch<T>);
  }
  return dots;
}

// d_v = factor^T @ d_u, and the parts of d_factor.
template <class T>
__global__ void __launch_bounds__(kChunkThreads, kChunkBlocks) value_gradients(const __grid_constant__ Unmix unmix) {
  if (job_index() >= unmix.chunks.jobs) return;
  const Factor& factor = unmix.factor;
  const Chunk<T> chunk(unmix.chunks, unmix.groups, job_index());
  T *d_u = warp_tile<T>(0), *v = warp_tile<T>(1);
  chunk.start(v, unmix.v, chunk.first_step);

  const auto transposed_weights = [&](int first_row) {
    Fragment weights = {};
#pragma unroll
    for (int i = 0; i < Fragment::kHeld; ++i) {
      const int row = first_row + Fragment::column(i), step = chunk.first_step + Fragment::row(i);
      if (factor.has(row, step)) weights.held[i] = factor.scored[factor.place(chunk.group.index, row, step)].score;
    }
#pragma unroll
    for (int i = 0; i < Fragment::kHeld; ++i) weights.held[i] *= factor.out_scale;
    return weights;
  };
  const auto write_part = [&](int first_row) {
    const Fragment dots = dots_of_tiles(d_u, v);
#pragma unroll
    for (int i = 0; i < Fragment::kHeld; ++i) {
      const int row = first_row + Fragment::row(i), step = chunk.first_step + Fragment::column(i);
      if (factor.has(row, step)) *unmix.parts.at(factor, chunk.group.index, chunk.index, row, step) = dots.held[i];
    }
  };
  chunk.mix(d_u, transposed_weights, write_part);
}

constexpr int kPairThreads = kFragment * kFragment;
constexpr int kPairPitch = kFragment + 1;  // keeps a column in different banks
constexpr int kHeldElements = 4, kSpan = kHeldElements * kFragment;  // of a gradient: per thread, and per block

struct Differentiation {
  Groups groups;
  Factor factor;
  Parts parts;
  Operand gradients[2];  // d_q_t and d_k_t
  int slabs[2];          // of 16 steps; 0 for a side that this launch leaves out
  int spans;             // per step
  float* means;          // (groups, out steps): each row's mean of d_factor under its weights; softmax only
};

WEAVER_DEVICE float d_factor(const Differentiation& work, int64_t group, int row, int step) {
  const float* part = work.parts.at(work.factor, group, 0, row, step);
  const int64_t stride = work.factor.place(1, 0, 0);
  float sum = 0;
#pragma unroll 16
  for (int64_t chunk = 0; chunk < work.parts.chunks; ++chunk) sum += part[chunk * stride];
  return sum;
}

// Called by the 16 threads of a row, and by those of its neighbour in the warp.
WEAVER_DEVICE float mean_d_factor(const Differentiation& work, int64_t group, int row) {
  const Factor& factor = work.factor;
  float sum = 0;
  for (int step = threadIdx.x % kFragment; factor.has(row, step); step += kFragment) {
    sum = fmaf(factor.scored[factor.place(group, row, step)].score, d_factor(work, group, row, step), sum);
  }
  return sum_over_lanes(sum, kFragment);
}

// d_q_t or d_k_t of 16 steps. For each 16 x 16 tile of the factor, a thread first takes one pair, and then every 16th
// element in a span of one step's gradient.
template <class T>
__global__ void __launch_bounds__(kPairThreads, 4) factor_gradients(const __grid_constant__ Differentiation work) {
  const Factor& factor = work.factor;
  const int blocks = work.slabs[0] + work.slabs[1], slab = blockIdx.x % blocks, side = slab >= work.slabs[0];
  const int first_own = (slab - side * work.slabs[0]) * kFragment;
  const Group group = work.groups[blockIdx.x / blocks / work.spans];
  const Operand &own = side ? factor.keys : factor.queries, &other = side ? factor.queries : factor.keys;
  const int major = threadIdx.x / kFragment, minor = threadIdx.x % kFragment;
  const int first_element = blockIdx.x / blocks % work.spans * kSpan + minor;
  const bool softmax = factor.scoring.score == kSoftmax;

  float mean = 0;
  if (softmax && !side) {
    mean = mean_d_factor(work, group.index, first_own + major);
    if (first_element == 0 && first_own + major < own.nodes) {
      work.means[group.index * own.nodes + first_own + major] = mean;
    }
  }

  float* d_dots = reinterpret_cast<float*>(ptx::shared_memory());  // (own, other), as are the next
  float* d_norms = d_dots + kFragment * kPairPitch;
  float sums[kHeldElements] = {}, d_norm = 0;
#pragma unroll 1
  for (int first = 0; first < other.nodes; first += kFragment) {
    const int row = (side ? first : first_own) + major, step = (side ? first_own : first) + minor;
    Scored<float> scored = {};
    float d_score = 0;
    if (factor.has(row, step)) {
      scored = factor.scored[factor.place(group.index, row, step)];
      if (softmax && side) mean = work.means[group.index * other.nodes + row];
      d_score = (d_factor(work, group.index, row, step) - mean) * factor.out_scale;
    }
    const int place = side ? minor * kPairPitch + major : major * kPairPitch + minor;
    __syncthreads();
    d_dots[place] = d_score * scored.d_dot;
    d_norms[place] = d_score * (side ? scored.d_key_norm : scored.d_query_norm);
    __syncthreads();

    const T* vector = other.start<T>(group) + first * other.node + first_element;
#pragma unroll 4
    for (int j = 0; j < min(kFragment, other.nodes - first); ++j, vector += other.node) {
      d_norm += d_norms[major * kPairPitch + j];
#pragma unroll
      for (int c = 0; c < kHeldElements; ++c) {
        const T element = first_element + c * kFragment < own.width ? vector[c * kFragment] : T{};
        sums[c] = fmaf(d_dots[major * kPairPitch + j], widen(element), sums[c]);
      }
    }
  }

  if (first_own + major >= own.nodes) return;
  const T* vector = own.start<T>(group) + (first_own + major) * own.node;
  T* gradient = work.gradients[side].start<T>(group) + (first_own + major) * work.gradients[side].node;
#pragma unroll
  for (int c = 0; c < kHeldElements; ++c) {
    const int d = first_element + c * kFragment;
    if (d >= own.width) break;
    const float sum = fmaf(2 * d_norm, widen(vector[d]), sums[c]);
    Packet<T, 1>::rounded(&sum).store(gradient + d);
  }
}

}  // namespace

void temporal_backward(Call& call, const Factor& factor, const Transfer& unmix, const Operand& v, const Operand& d_q_t,
                       const Operand& d_k_t) {
  const Chunks chunks(call, unmix.source, unmix.target);
  const int64_t rows = call.groups.count * d_q_t.nodes;
  const Parts parts{call.take_scratch<float>(rows * chunks.count * d_k_t.nodes), chunks.count};
  const bool softmax = factor.scoring.score == kSoftmax;
  float* means = call.take_scratch<float>(softmax ? rows : 0);
  const int query_slabs = ceil_div(d_q_t.nodes, kFragment), key_slabs = ceil_div(d_k_t.nodes, kFragment);
  const int spans = ceil_div(d_q_t.width, kSpan);

  call.with_element_type([&](auto element) {
    using T = decltype(element);
    call.launch("value_gradients", value_gradients<T>, ceil_div(chunks.jobs, kChunkWarps), kChunkThreads,
                2 * kTilesBytes<T>, Unmix{call.groups, factor, chunks, v, parts});
    const auto differentiate = [&](int queries, int keys) {
      call.launch("factor_gradients", factor_gradients<T>, call.groups.count * spans * (queries + keys), kPairThreads,
                  2 * kFragment * kPairPitch * sizeof(float),
                  Differentiation{call.groups, factor, parts, {d_q_t, d_k_t}, {queries, keys}, spans, means});
    };
    // Under softmax the keys need the means that the queries leave.
    if (softmax) differentiate(query_slabs, 0), differentiate(0, key_slabs);
    else differentiate(query_slabs, key_slabs);
  });
}

}  // namespace weaver
