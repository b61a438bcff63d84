// The temporal factor, 16 x 16 at a time. So little work is cheaper to repeat in each warp than to launch a kernel for.
#pragma once

#include <cfloat>

#include "call.cuh"
#include "vector_pairs.cuh"

namespace weaver {

// 16 rows of one group's factor. The whole warp calls each method.
template <class T>
class FactorRows {
 public:
  WEAVER_DEVICE FactorRows(const Factor& factor, const Group& group, int first_row, T* tile)
      : factor_(factor), group_(group), first_row_(first_row), tile_(tile) {
    if (factor.scoring.score == kSoftmax) find_normalisers();
  }

  // The weights of 16 steps, times out_scale.
  WEAVER_DEVICE Fragment weights(int first_step) const {
    Fragment result;
    score(first_step, [&](int i, const Scored<float>& scored) { result.held[i] = scored.score * factor_.out_scale; });
    return result;
  }

  // Fills these rows of `Factor::scored`.
  WEAVER_DEVICE void record() const {
#pragma unroll 1
    for (int first_step = 0; first_step < factor_.keys.nodes; first_step += kFragment) {
      score(first_step, [&](int i, const Scored<float>& scored) {
        const int row = first_row_ + Fragment::row(i), step = first_step + Fragment::column(i);
        if (factor_.has(row, step)) factor_.scored[factor_.place(group_.index, row, step)] = scored;
      });
    }
  }

 private:
  // Calls use(i, scored) for element i of a fragment. A pair that is not allowed has zeros.
  template <class Use>
  WEAVER_DEVICE void score(int first_step, Use use) const {
    const Scoring& scoring = factor_.scoring;
    Fragment dots = {};
    const float term = scoring.norm_term(add_dots(dots, first_step));
#pragma unroll
    for (int i = 0; i < Fragment::kHeld; ++i) {
      const float query_term = __shfl_sync(kAllLanes, term, Fragment::row(i));
      const float key_term = __shfl_sync(kAllLanes, term, kFragment + Fragment::column(i));
      Scored<float> scored;
      if (scoring.score == kSoftmax) {
        const float weight = scoring.exp(dots.held[i], peaks_[half(i)]) * inverse_sums_[half(i)];
        scored = {weight, weight * scoring.logit_scale, 0.0f, 0.0f};
      } else {
        scored = scoring.signed_score(dots.held[i], query_term, key_term);
      }
      use(i, allowed(i, first_step) ? scored : Scored<float>{});
    }
  }

  // Which of this lane's two rows holds element i.
  static WEAVER_DEVICE int half(int i) { return i / 2 % 2; }

  WEAVER_DEVICE bool allowed(int i, int first_step) const {
    const int row = first_row_ + Fragment::row(i), step = first_step + Fragment::column(i);
    return factor_.has(row, step) && (!factor_.causal || step <= row);
  }

  // Returns the squared norm of this lane's vector.
  WEAVER_DEVICE float add_dots(Fragment& dots, int first_step) const {
    const auto add = [&](int, const T* queries, const T* keys, const T*) {
      Rows<T> rows;
      rows.load(queries, kChunkPitch<T>);
      rows.add_dots(dots, keys, kChunkPitch<T>);
    };
    return visit_vectors(tile_, factor_.queries.template vectors<T>(group_), first_row_,
                         factor_.keys.template vectors<T>(group_), first_step, add);
  }

  WEAVER_DEVICE void find_normalisers() {
    float sums[2] = {};
    const auto raise_peak = [&](int row, float higher) {
      sums[row] *= factor_.scoring.exp(peaks_[row], higher);
      peaks_[row] = higher;
    };
#pragma unroll 1
    for (int first_step = 0; first_step < factor_.keys.nodes; first_step += kFragment) {
      Fragment logits = {};
      add_dots(logits, first_step);
#pragma unroll
      for (int i = 0; i < Fragment::kHeld; ++i) {
        if (!allowed(i, first_step)) continue;
        raise_peak(half(i), fmaxf(peaks_[half(i)], logits.held[i]));
        sums[half(i)] += factor_.scoring.exp(logits.held[i], peaks_[half(i)]);
      }
    }
#pragma unroll
    for (int row = 0; row < 2; ++row) {  // four lanes share a row
      const float higher = fmaxf(peaks_[row], __shfl_xor_sync(kAllLanes, peaks_[row], 1));
      raise_peak(row, fmaxf(higher, __shfl_xor_sync(kAllLanes, higher, 2)));
      inverse_sums_[row] = ptx::reciprocal(sum_over_lanes(sums[row], 4));
    }
  }

  const Factor& factor_;
  const Group& group_;
  const int first_row_;
  T* const tile_;
  float peaks_[2] = {-FLT_MAX, -FLT_MAX}, inverse_sums_[2] = {};
};

}  // namespace weaver
