// The score rules, for kernels that learn the score at run time.
#pragma once

#include "../common/score_rules.h"
#include "numbers.cuh"

namespace weaver {

using Tanimoto = Rule<kTanimoto, GpuMath>;

struct Scoring {
  WeaverScore score;
  float logit_scale, eps;

  WEAVER_DEVICE float norm_term(float squared_norm) const {
    if (score == kCosine) return Rule<kCosine, GpuMath>::norm_term(squared_norm, eps);
    return Tanimoto::norm_term(squared_norm, eps);
  }

  // Any score but softmax.
  WEAVER_DEVICE Scored<float> signed_score(float dot, float query_term, float key_term) const {
    if (score == kTanimoto) return Tanimoto::evaluate(dot, query_term, key_term, 1.0f);
    if (score == kCosine) return Rule<kCosine, GpuMath>::evaluate(dot, query_term, key_term, 1.0f);
    return Rule<kDot, GpuMath>::evaluate(dot, query_term, key_term, logit_scale);
  }

  // Logits are kept without the size of their scale, which is applied to their differences, so large ones lose nothing.
  WEAVER_DEVICE float exp(float logit, float peak) const {
    return ptx::exp2((logit - peak) * (fabsf(logit_scale) * 1.44269504f));
  }
};

}  // namespace weaver
