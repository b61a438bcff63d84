// All that precedes a spatial kernel, in one launch whose warps take four kinds of job: u = factor @ v, the factor's
// derivatives, a copy of d_out, and the records of q and k. Odd widths and strides are thus met once, and not in every
// spatial tile.
#include <algorithm>

#include "chunks.cuh"
#include "factor.cuh"

namespace weaver {
namespace {

struct Packing {
  Operand vectors[2];
  Records records[2];
  int64_t slabs, jobs;  // of 16 queries and 16 keys: per group, and in all
  float eps;
};

struct Jobs {
  Groups groups;
  Factor factor;
  int64_t factor_jobs;  // of 16 rows to record
  Chunks mix, copy;
  Packing packing;
};

template <class T>
WEAVER_DEVICE void pack_records(const Packing& packing, const Groups& groups, int64_t job, T* tile) {
  const int64_t position = job / groups.heads;
  const Group group = groups.at(position / packing.slabs, job % groups.heads);
  const int first = position % packing.slabs * kFragment, node = first + lane_index() % kFragment;
  const Records& records = packing.records[lane_index() / kFragment];
  const bool inside = node < records.nodes;
  T* record = records.at<T>(group.index, node);

  const auto store = [&](int d, const T*, const T*, const T* own) {
#pragma unroll
    for (int i = 0; i < kFragment; i += kVector<T>) {
      if (inside) Packet<T, kVector<T>>::load(own + i).store(record + d + i);
    }
  };
  const float squared_norm = visit_vectors(tile, packing.vectors[0].vectors<T>(group), first,
                                           packing.vectors[1].vectors<T>(group), first, store);
  const float tail[4] = {Tanimoto::norm_term(squared_norm, packing.eps)};
  if (inside) Packet<float, 4>::rounded(tail).store(reinterpret_cast<float*>(record + records.depth));
}

template <class T>
__global__ void __launch_bounds__(kChunkThreads, kChunkBlocks) prepare_operands(const __grid_constant__ Jobs jobs) {
  int64_t job = job_index();
  T* tile = warp_tile<T>(0);
  if (job < jobs.mix.jobs) {
    const Chunk<T> chunk(jobs.mix, jobs.groups, job);
    const FactorRows<T> rows(jobs.factor, chunk.group, chunk.first_step, warp_tile<T>(1));
    chunk.mix(tile, [&](int step) { return rows.weights(step); }, [](int) {});
  } else if ((job -= jobs.mix.jobs) < jobs.factor_jobs) {
    const Group group = jobs.groups[job / jobs.mix.slabs];
    FactorRows<T>(jobs.factor, group, job % jobs.mix.slabs * kFragment, tile).record();
  } else if ((job -= jobs.factor_jobs) < jobs.copy.jobs) {
    Chunk<T>(jobs.copy, jobs.groups, job).copy(tile);
  } else if ((job -= jobs.copy.jobs) < jobs.packing.jobs) {
    pack_records(jobs.packing, jobs.groups, job, tile);
  }
}

}  // namespace

void prepare(Call& call, const Side& queries, const Side& keys, const Factor& factor, const Transfer& mix,
             const Transfer& copy) {
  const int64_t slabs = ceil_div(std::max(queries.records.nodes, keys.records.nodes), kFragment);
  const Packing packing{{queries.vectors, keys.vectors},
                        {queries.records, keys.records},
                        slabs,
                        call.groups.count * slabs,
                        static_cast<float>(call.problem.eps)};
  const Chunks mixing(call, mix.source, mix.target), copying(call, copy.source, copy.target);
  const Jobs jobs{call.groups, factor, call.backward ? call.groups.count * mixing.slabs : 0, mixing, copying, packing};
  const int64_t count = mixing.jobs + jobs.factor_jobs + copying.jobs + packing.jobs;
  if (!count) return;
  call.with_element_type([&](auto element) {
    using T = decltype(element);
    call.launch("prepare_operands", prepare_operands<T>, ceil_div(count, kChunkWarps), kChunkThreads,
                (mixing.jobs ? 2 : 1) * kTilesBytes<T>, jobs);
  });
}

}  // namespace weaver
