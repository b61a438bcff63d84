// Compiled once per instruction level, with WEAVER_LEVEL_ENTRY naming its one external function.
#include <stdlib.h>
#include <sys/mman.h>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "gathered.h"
#include "short.h"
#include "temporal.h"
#include "tiled.h"

namespace {

constexpr i64 kWorkWorthThreads = 200'000;  // multiply-adds; less is done before a second thread has woken

template <WeaverScore score>
void run_slice(const Slice& slice) {
  const Plan& plan = slice.plan;
  const TeamScratch& shared = slice.shared;
  const Range queries = slice.team.share(plan.queries), keys = slice.team.share(plan.keys);

  pack_side<score>(slice, shared.query, plan.q, queries);
  pack_side<score>(slice, shared.key, plan.k, keys);
  if (plan.temporal) compute_temporal_factor<score>(slice);
  if (!plan.scores_only) pack_values(slice, keys);
  if (kHasPairs && plan.paired) pair_keys(slice, keys);
  if (plan.pass == kAttentionBackward)
    for_blocks(queries, plan.stage_nodes, [&](Range block) {
      read_nodes(slice, shared.d_out.from(block.begin), plan.d_out, block, plan.out_steps, plan.width);
    });
  if (plan.backward && plan.temporal) clear(own_d_temporal(slice).data, plan.steps * shared.d_temporal.stride);
  slice.team.wait();

  if (plan.scores_only) plan.backward ? scores_backward(slice) : scores_forward(slice);
  else if (plan.gathered) plan.backward ? gathered_backward<score>(slice) : gathered_forward<score>(slice);
  else plan.backward ? tiled_backward<score>(slice) : tiled_forward<score>(slice);

  if (plan.backward && !plan.gathered) {
    unpack_side_gradient<score>(slice, plan.d_q, shared.query, shared.query.d_rows.from(queries.begin), queries);
    unpack_side_gradient<score>(slice, plan.d_k, shared.key, shared.key.d_rows.from(keys.begin), keys);
    if (!plan.scores_only) unpack_value_gradients(slice, shared.d_u.from(keys.begin), keys);
  }
  if (plan.backward && plan.temporal) differentiate_temporal_factor<score>(slice);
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

void run_slices(const Plan& plan, Range indices, Team team, const TeamScratch& shared, const ThreadScratch& local,
                const StepScratch& steps) {
  static constexpr void (*kByScore[])(const Slice&) = {run_slice<kTanimoto>, run_slice<kSoftmax>, run_slice<kDot>,
                                                       run_slice<kCosine>};
  if (plan.is_short) return run_short_slices(plan, indices);
  Lookahead ahead;
  const auto slice = [&](i64 index) {
    const i64 outer = index / plan.heads;
    return Slice{
        plan, team, shared, local, steps, &ahead, index, outer / plan.slices, outer % plan.slices, index % plan.heads};
  };
  const i64 distance = plan.keys * plan.steps < 32 ? 2 : 1;  // a short slice is over before memory answers
  for (i64 index = indices.begin; index < indices.end; ++index) {
    if (plan.rows_per_work > 0 && team.size == 1 && index + distance < indices.end)
      look_ahead_to(slice(index + distance));
    kByScore[plan.score](slice(index));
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

// Each thread takes whole slices. If some are left over and they are large, all threads then share each of them.
extern "C" int WEAVER_LEVEL_ENTRY(const WeaverProblem* problem, int threads) {
  const Plan plan(*problem), over_steps = plan.over_steps();
  const i64 slices = plan.batch * plan.slices * plan.heads;
  if (slices * (plan.pairs + plan.keys * plan.steps) * (plan.depth + plan.columns) < kWorkWorthThreads) threads = 1;

  Arena per_team{nullptr}, per_thread{nullptr};
  TeamScratch(per_team, plan, threads), ThreadScratch(per_thread, plan), StepScratch(per_thread, over_steps);
  const i64 teams = smaller(threads, slices);
  float* const memory = allocate(teams * per_team.used + threads * per_thread.used);
  if (!memory) return 1;

#ifdef _OPENMP
#pragma omp parallel num_threads(threads) if (threads > 1)
#endif
  {
    const Team all = all_threads();
    const auto team_scratch = [&](int team) {
      Arena arena{memory + team * per_team.used};
      return TeamScratch(arena, plan, threads);
    };
    Arena own{memory + teams * per_team.used + all.rank * per_thread.used};
    const ThreadScratch local(own, plan);
    const StepScratch steps(own, over_steps);
    const i64 alone = plan.shareable() ? slices - slices % all.size : slices;
    if (all.rank < alone) run_slices(plan, all.share(alone, 1, all.rank), {0, 1}, team_scratch(all.rank), local, steps);
    if (alone < slices) {
      all.wait();
      run_slices(plan, {alone, slices}, all, team_scratch(0), local, steps);
    }
  }
  free(memory);
  return 0;
}
