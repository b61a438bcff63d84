// Tensors of pairs, before and after all slices: the bias, the weights and their gradients.
//
// The kernels take each slice's pairs side by side, but a mask's are usually given with the heads innermost. Those pass
// through a copy. So does the bias's gradient where each thread sums it apart; `Plan::divide_among` chooses.
#pragma once

#include "slice.h"

namespace {

// Floats that may lie apart.
struct Strided {
  float* data;
  i64 stride;
};

void copy_strided(Strided to, Strided from, Range range) {
  _Pragma("GCC unroll 4") for (i64 i = range.begin; i < range.end; ++i) to.data[i * to.stride] =
      from.data[i * from.stride];
}

class Pairs {
  const Plan& plan_;
  const WeaverPairs given_;
  const Place sizes_;
  const bool per_thread_, copied_;
  const i64 floats_per_copy_;
  float* const copies_;

  static Strided row_of(const WeaverPairs& x, Place place, i64 row) {
    return {x.data + place.offset_in(x) + row * x.query, x.key};
  }

  // Calls f(slice, row, columns) on this thread's share. A mask's edges come a few at a time, for every slice.
  template <class F>
  void for_own_rows(Team all, F f) const {
    if (plan_.gathered)
      return for_blocks(all.share(plan_.mask.edges), 256, [&](Range edges) {
        for (i64 index = 0; index < sizes_.count(); ++index) f(sizes_.locate(index), 0, edges);
      });
    const Range rows = all.share(sizes_.count() * plan_.queries);
    for (i64 index = rows.begin / plan_.queries; index * plan_.queries < rows.end; ++index) {
      const Place place = sizes_.locate(index);
      const i64 first = index * plan_.queries;
      for (i64 row = larger(rows.begin, first); row < smaller(rows.end, first + plan_.queries); ++row)
        f(place, row - first, Range{0, plan_.keys});
    }
  }

 public:
  Pairs(Arena& arena, const Plan& plan, const WeaverPairs& given, bool per_thread = false)
      : plan_(plan),
        given_(given),
        sizes_(plan.distinct_slices(given)),
        per_thread_(per_thread),
        copied_(given.data && (per_thread || (plan.gathered && given.key != 1))),
        floats_per_copy_(copied_ * divide_up(sizes_.count() * i64(plan.pairs), 16) * 16),
        copies_(arena.floats((per_thread ? plan.threads : 1) * floats_per_copy_)) {}

  // What a thread's kernels use.
  WeaverPairs view(int rank = 0) const {
    if (!copied_) return given_;
    const i64 head = plan_.pairs, slice = sizes_.head * head, batch = sizes_.slice * slice;
    return {copies_ + per_thread_ * rank * floats_per_copy_,
            given_.batch ? batch : 0,
            given_.slice ? slice : 0,
            given_.head ? head : 0,
            plan_.keys,
            1};
  }

  // All threads call each of these.
  void read(Team all) const {
    if (!copied_) return;
    for_own_rows(all, [&](Place place, i64 row, Range columns) {
      copy_strided(row_of(view(), place, row), row_of(given_, place, row), columns);
    });
    all.wait();
  }

  void zero(Team all) const {
    if (!given_.data) return;
    if (per_thread_) return clear(view(all.rank).data, floats_per_copy_);
    for_own_rows(all, [&](Place place, i64 row, Range columns) {
      __builtin_memset(row_of(view(), place, row).data + columns.begin, 0, 4 * columns.size());
    });
    all.wait();
  }

  void write(Team all) const {
    if (!copied_) return;
    all.wait();
    for_own_rows(all, [&](Place place, i64 row, Range columns) {
      const Strided sum = row_of(view(), place, row);
      for (int rank = 1; per_thread_ && rank < all.size; ++rank)
        add_row(sum.data + columns.begin, row_of(view(rank), place, row).data + columns.begin, columns.size());
      copy_strided(row_of(given_, place, row), sum, columns);
    });
  }
};

struct AllPairs {
  Pairs bias, d_weights, weights, d_bias;

  AllPairs(Arena& arena, const Plan& plan)
      : bias(arena, plan, plan.bias),
        d_weights(arena, plan, plan.d_weights),
        weights(arena, plan, plan.weights),
        d_bias(arena, plan, plan.d_bias, plan.copies_d_bias) {}
};

}  // namespace
