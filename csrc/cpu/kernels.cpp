// Compiled once per instruction level, with WEAVER_LEVEL_ENTRY naming its one external function.
#include <stdlib.h>
#include <sys/mman.h>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "gathered.h"
#include "pairs.h"
#include "short.h"
#include "temporal.h"
#include "tiled.h"

namespace {

template <WeaverScore score>
void pack(const Slice& slice, Range queries, Range keys) {
  const Plan& plan = slice.plan;
  const TeamScratch& shared = slice.shared;
  pack_side<score>(slice, shared.query, plan.q, queries);
  pack_side<score>(slice, shared.key, plan.k, keys);
  if (plan.temporal) compute_temporal_factor<score>(slice);
  if (plan.temporal && plan.backward) clear(own_d_temporal(slice).data, plan.steps * shared.d_temporal.stride);
  if (!plan.scores_only) pack_values(slice, shared.u.from(keys.begin), keys);
  if (kHasPairs && plan.paired) pair_keys(slice, keys);
  if (plan.pass == kAttentionBackward)
    for_blocks(queries, plan.stage_nodes, [&](Range block) {
      read_nodes(slice, shared.d_out.from(block.begin), plan.d_out, block, plan.out_steps, plan.width);
    });
}

template <WeaverScore score>
void unpack_gradients(const Slice& slice, Range queries, Range keys) {
  const Plan& plan = slice.plan;
  const TeamScratch& shared = slice.shared;
  unpack_side_gradient<score>(slice, plan.d_q, shared.query, queries);
  unpack_side_gradient<score>(slice, plan.d_k, shared.key, keys);
  if (!plan.scores_only) unpack_value_gradients(slice, shared.d_u.from(keys.begin), keys);
  if (plan.temporal) differentiate_temporal_factor<score>(slice);
}

template <WeaverScore score>
void run_slice(const Slice& slice) {
  const Plan& plan = slice.plan;
  const Range queries = slice.team.share(plan.queries), keys = slice.team.share(plan.keys);
  if (score == kSoftmax && !plan.backward && plan.whole_rows())
    __builtin_memset(slice.log_sum_exp() + queries.begin, 0, 4 * queries.size());
  if (!plan.in_place) pack<score>(slice, queries, keys);
  if (plan.gathered && plan.present.data) remove_absent_edges(slice);
  slice.team.wait();

  if (plan.scores_only) plan.backward ? scores_backward(slice) : scores_forward(slice);
  else if (plan.gathered) plan.backward ? gathered_backward<score>(slice) : gathered_forward<score>(slice);
  else plan.backward ? tiled_backward<score>(slice) : tiled_forward<score>(slice);

  if (plan.backward && !plan.in_place) unpack_gradients<score>(slice, queries, keys);
  if (plan.streams_results) finish_streaming();
  slice.team.wait();
}

// Lists the rows that a slice will read and write, to be fetched during the products of an earlier one.
void look_ahead_to(const Slice& slice) {
  const Plan& plan = slice.plan;
  const auto add = [&](const WeaverTensor& x, i64 steps, i64 nodes, i64 width) {
    slice.visit(x, 0, [&](auto rows) {
      constexpr i64 kSize = sizeof *rows.data;  // a partial load waits for its whole vector, hence `padded`
      slice.ahead->add({(const char*)rows.data, steps, x.step * kSize, nodes, x.node * kSize, padded(width) * kSize});
    });
  };
  slice.ahead->restart(plan.rows_per_work);
  add(plan.q, 1, plan.queries, plan.depth), add(plan.k, 1, plan.keys, plan.depth);
  add(plan.v, plan.steps, plan.keys, plan.width);
  add(plan.backward ? plan.d_out : plan.out, plan.out_steps, plan.queries, plan.width);
  if (!plan.backward) return;
  add(plan.d_q, 1, plan.queries, plan.depth), add(plan.d_k, 1, plan.keys, plan.depth);
  add(plan.d_v, plan.steps, plan.keys, plan.width);
}

// `any` is a slice of the team, whose place does not matter.
void run_slices(const Slice& any, Range groups) {
  static constexpr void (*kByScore[])(const Slice&) = {run_slice<kTanimoto>, run_slice<kSoftmax>, run_slice<kDot>,
                                                       run_slice<kCosine>};
  const Plan& plan = any.plan;
  const Range positions{groups.begin * plan.members.count(), groups.end * plan.members.count()};
  if (plan.is_short) return run_short_slices(any, positions);
  const i64 distance = plan.keys * plan.steps < 32 ? 2 : 1;  // a small slice is over before memory answers
  for (i64 position = positions.begin; position < positions.end; ++position) {
    if (plan.rows_per_work > 0 && any.team.size == 1 && position + distance < positions.end)
      look_ahead_to(any.at(position + distance));
    kByScore[plan.score](any.at(position));
  }
}

// Large scratch asks for huge pages: gathers from it would otherwise wait mostly for address translation.
float* allocate(i64 floats) {
  constexpr i64 kHugePage = 2 << 20;
  const i64 alignment = 4 * floats >= 2 * kHugePage ? kHugePage : 64;
  const i64 bytes = divide_up(4 * floats, alignment) * alignment;
  void* memory = aligned_alloc(alignment, bytes);
#ifdef MADV_HUGEPAGE
  if (memory && alignment == kHugePage) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  return (float*)memory;
}

Team all_threads() {
#ifdef _OPENMP
  return {omp_get_thread_num(), omp_get_num_threads()};
#else
  return {0, 1};
#endif
}

}  // namespace

// Each thread takes whole groups of slices. If some are left over and they are large, all threads then share each
// slice. They share every slice if one for each of them would crowd the cache.
extern "C" int WEAVER_LEVEL_ENTRY(const WeaverProblem* problem, int available) {
  Plan plan(*problem);
  plan.divide_among(available);
  const Plan over_steps = plan.over_steps();
  const int threads = plan.threads;
  const i64 groups = plan.groups.count(), teams = plan.crowds_cache() ? 1 : smaller(threads, groups);

  Arena per_team{nullptr}, per_thread{nullptr}, for_all{nullptr};
  TeamScratch(per_team, plan), ThreadScratch(per_thread, plan), StepScratch(per_thread, over_steps);
  AllPairs(for_all, plan);
  const i64 scratch = teams * per_team.used + threads * per_thread.used;
  float* const memory = allocate(scratch + for_all.used);
  if (!memory) return 1;
  for_all = {memory + scratch};
  const AllPairs pairs(for_all, plan);
  plan.bias = pairs.bias.view(), plan.weights = pairs.weights.view(), plan.d_weights = pairs.d_weights.view();

#ifdef _OPENMP
#pragma omp parallel num_threads(threads) if (threads > 1)
#endif
  {
    const Team all = all_threads();
    Arena own{memory + teams * per_team.used + all.rank * per_thread.used};
    const ThreadScratch local(own, plan);
    const StepScratch steps(own, over_steps);
    const WeaverPairs d_bias = pairs.d_bias.view(all.rank);
    pairs.bias.read(all), pairs.d_weights.read(all), pairs.d_bias.zero(all);
    const auto run = [&](Team team, int team_number, Range own_groups) {
      Arena arena{memory + team_number * per_team.used};
      Lookahead ahead;
      run_slices({plan, team, TeamScratch(arena, plan), local, steps, d_bias, &ahead, {}}, own_groups);
    };
    const i64 alone = plan.crowds_cache() ? 0 : plan.shareable() ? groups - groups % all.size : groups;
    if (all.rank < alone) run({0, 1}, all.rank, all.share(alone, 1, all.rank));
    if (alone < groups) {
      all.wait();
      run(all, 0, {alone, groups});
    }
    pairs.weights.write(all), pairs.d_bias.write(all);
  }
  free(memory);
  return 0;
}
