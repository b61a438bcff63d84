// The bias's gradient, which slices add to: either in place, or in a copy for each thread. `Plan::divide_among`
// chooses.
#pragma once

#include "plan.h"

namespace {

struct BiasSums {
  const Plan& plan;
  float* copies;

  static i64 floats_per_thread(const Plan& plan) {
    return plan.copies_d_bias ? divide_up(plan.bias_slices.count() * i64(plan.pairs), 16) * 16 : 0;
  }

  // What this thread adds to, zeroed. All threads call it, as they do `finish`.
  WeaverPairs start(Team all) const {
    if (plan.copies_d_bias) {
      clear(copy(all.rank).data, floats_per_thread(plan));
      return copy(all.rank);
    }
    if (!plan.d_bias.data) return plan.d_bias;
    for_own_rows(all, [&](Place place, i64 row, Range columns) {
      const Strided to = row_of(plan.d_bias, place, row);
      if (to.stride == 1) __builtin_memset(to.data + columns.begin, 0, 4 * columns.size());
      else
        for (i64 i = columns.begin; i < columns.end; ++i) to.data[i * to.stride] = 0;
    });
    all.wait();
    return plan.d_bias;
  }

  void finish(Team all) const {
    if (!plan.copies_d_bias) return;
    all.wait();
    for_own_rows(all, [&](Place place, i64 row, Range columns) {
      const Strided sum = row_of(copy(0), place, row);
      for (int rank = 1; rank < all.size; ++rank)
        copy_strided<true>(sum, row_of(copy(rank), place, row), columns.begin, columns.end);
      copy_strided(row_of(plan.d_bias, place, row), sum, columns.begin, columns.end);
    });
  }

  WeaverPairs copy(int rank) const {
    const i64 head = plan.pairs, slice = plan.bias_slices.head * head, batch = plan.bias_slices.slice * slice;
    const WeaverPairs& like = plan.d_bias;
    return {copies + rank * floats_per_thread(plan),
            like.batch ? batch : 0,
            like.slice ? slice : 0,
            like.head ? head : 0,
            plan.keys,
            1};
  }

  static Strided row_of(const WeaverPairs& x, Place place, i64 row) {
    return {x.data + place.offset_in(x) + row * x.query, x.key};
  }

  // Threads divide a mask's edges, whose heads often lie side by side, and otherwise the rows.
  template <class F>
  void for_own_rows(Team all, F f) const {
    const Place sizes = plan.bias_slices;
    if (plan.gathered) {
      for (i64 index = 0; index < sizes.count(); ++index) f(sizes.locate(index), 0, all.share(plan.mask.edges));
      return;
    }
    const Range rows = all.share(sizes.count() * plan.queries);
    for (i64 index = rows.begin / plan.queries; index * plan.queries < rows.end; ++index) {
      const Place place = sizes.locate(index);
      const i64 first = index * plan.queries;
      for (i64 row = larger(rows.begin, first); row < smaller(rows.end, first + plan.queries); ++row)
        f(place, row - first, Range{0, plan.keys});
    }
  }
};

}  // namespace
