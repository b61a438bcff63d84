// The signed scores and their derivatives, for CPU vectors and GPU scalars alike.
//
// Each is a function of dot = q.k and of one term per vector, computed once from its squared norm. With g = dL/dscore:
//   dL/dq = sum over k of g * (d_dot * k + 2 * d_query_norm * q), and likewise for k.
// Softmax is not here: it spans a row, so each kernel family normalises in its own way.
#pragma once

#include "problem.h"

#ifdef __CUDACC__
#define WEAVER_FORMULA __host__ __device__ __forceinline__
#else
#define WEAVER_FORMULA inline __attribute__((always_inline))
#endif

namespace weaver {

template <class T>
struct Scored {
  T score;
  T d_dot, d_query_norm, d_key_norm;  // derivatives by q.k, |q|^2 and |k|^2
};

// `Math` supplies reciprocal and inverse_sqrt, which each kind of hardware does in its own way.
template <WeaverScore score, class Math>
struct Rule {
  static_assert(score != kSoftmax, "softmax is not a function of one pair");
  static constexpr bool kUsesNorms = score != kDot;

  template <class T>
  static WEAVER_FORMULA T norm_term(T squared_norm, float eps) {
    if constexpr (score == kCosine) return Math::inverse_sqrt(squared_norm + eps);
    else return squared_norm + 0.5f * eps;
  }

  template <class T>
  static WEAVER_FORMULA Scored<T> evaluate(T dot, T query_term, T key_term, float logit_scale) {
    if constexpr (score == kTanimoto) {
      const T inverse = Math::reciprocal(query_term + key_term - dot), value = dot * inverse;
      const T d_norm = -(value * inverse);
      return {value, inverse - d_norm, d_norm, d_norm};
    } else if constexpr (score == kCosine) {
      const T inverse = query_term * key_term, value = dot * inverse;
      return {value, inverse, -0.5f * value * query_term * query_term, -0.5f * value * key_term * key_term};
    } else {
      return {dot * logit_scale, T{} + logit_scale, T{}, T{}};
    }
  }
};

}  // namespace weaver
