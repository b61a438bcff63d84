// The gathered family: any score over the allowed pairs, by rows for the queries and by columns for the keys.
//
// Values wider than a team are taken in chunks. Gradients are linear in d_score, so each chunk adds its own part.
#include <algorithm>
#include <cfloat>

#include "../common/score_rules.h"
#include "team.cuh"

namespace weaver {
namespace {

// The signed scores are symmetric, so "query" here is whichever side is the own one.
class SignedRule {
 public:
  WEAVER_DEVICE SignedRule(const Gather& gather, const Share& own)
      : gather_(gather), own_(own), own_term_(norm_term(own)) {}

  WEAVER_DEVICE Scored<float> operator()(const Neighbour& neighbour) const {
    const float dot = own_.dot(neighbour.vector, gather_.depth_lanes), term = norm_term(neighbour.vector);
    if (!neighbour.present) return {};
    if (gather_.score == kTanimoto) return Rule<kTanimoto, GpuMath>::evaluate(dot, own_term_, term, 1.0f);
    if (gather_.score == kCosine) return Rule<kCosine, GpuMath>::evaluate(dot, own_term_, term, 1.0f);
    return Rule<kDot, GpuMath>::evaluate(dot, own_term_, term, gather_.logit_scale);
  }

 private:
  WEAVER_DEVICE float norm_term(const Share& x) const {
    const float squared_norm = x.dot(x, gather_.depth_lanes);
    if (gather_.score == kCosine) return Rule<kCosine, GpuMath>::norm_term(squared_norm, gather_.eps);
    return Rule<kTanimoto, GpuMath>::norm_term(squared_norm, gather_.eps);
  }

  const Gather& gather_;
  const Share own_;
  const float own_term_;
};

struct SignedForward {
  template <class Team>
  static WEAVER_DEVICE void work(const Gather& gather, const Team& team) {
    const SignedRule rule(gather, team.vector());
    for (int chunk = 0; chunk < gather.chunks; ++chunk) {
      Share sum = {};
      team.walk(chunk, [&](const Neighbour& key) { sum.add(rule(key).score, key.values); });
      team.join_sum(sum);
      team.store_result(chunk, sum);
    }
  }
};

// d_q, or d_k and d_u.
struct SignedGradient {
  template <class Team>
  static WEAVER_DEVICE void work(const Gather& gather, const Team& team) {
    const Share own = team.vector();
    const SignedRule rule(gather, own);
    Share gradient = {};
    float d_norm = 0;
    for (int chunk = 0; chunk < gather.chunks; ++chunk) {
      const Share values = team.values(chunk);
      Share sum = {};
      team.walk(chunk, [&](const Neighbour& other) {
        const Scored<float> scored = rule(other);
        const float d_score = values.dot(other.values, gather.lanes);
        gradient.add(d_score * scored.d_dot, other.vector);
        d_norm += d_score * scored.d_query_norm;
        sum.add(scored.score, other.values);
      });
      if (!gather.own.result.data) continue;
      team.join_sum(sum);
      team.store_result(chunk, sum);
    }
    gradient.add(2 * d_norm, own);
    team.join_sum(gradient);
    team.store_gradient(gradient);
  }
};

// Logits are kept without the size of their scale, which is applied to their differences: large ones then lose nothing.
class SoftmaxRule {
 public:
  WEAVER_DEVICE SoftmaxRule(const Gather& gather, const Share& own)
      : own_(own), lanes_(gather.depth_lanes), log2_scale_(fabsf(gather.logit_scale) * 1.44269504f) {
    if (gather.logit_scale < 0) own_.scale(-1.0f);
  }

  WEAVER_DEVICE float logit(const Neighbour& neighbour) const { return own_.dot(neighbour.vector, lanes_); }
  WEAVER_DEVICE float exp(float logit, float peak) const { return ptx::exp2((logit - peak) * log2_scale_); }

  WEAVER_DEVICE float weight(const Neighbour& neighbour, float peak) const {
    const float value = exp(logit(neighbour), peak);
    return neighbour.present ? value : 0.0f;
  }

  // A node without neighbours gives zeros.
  static WEAVER_DEVICE float inverse(float sum) { return sum == 0 ? 0.0f : ptx::reciprocal(sum); }

 private:
  Share own_;
  const int lanes_;
  const float log2_scale_;
};

struct SoftmaxForward {
  template <class Team>
  static WEAVER_DEVICE void work(const Gather& gather, const Team& team) {
    const SoftmaxRule rule(gather, team.vector());
    for (int chunk = 0; chunk < gather.chunks; ++chunk) {
      Share sum = {};
      float peak = -FLT_MAX, total = 0;
      const auto raise_peak = [&](float higher) {
        const float decay = rule.exp(peak, higher);
        sum.scale(decay), total *= decay, peak = higher;
      };
      team.walk(chunk, [&](const Neighbour& key) {
        const float logit = rule.logit(key);
        raise_peak(key.present ? fmaxf(peak, logit) : peak);
        const float weight = key.present ? rule.exp(logit, peak) : 0.0f;
        sum.add(weight, key.values), total += weight;
      });
      float highest = peak;
      team.join_max(highest);
      raise_peak(highest);
      team.join_sum(sum), team.join_sum(total);
      sum.scale(SoftmaxRule::inverse(total));
      team.store_result(chunk, sum);
      if (chunk == 0 && team.leads()) gather.peaks[team.row()] = peak;
    }
  }
};

// d_q = scale * (E[d_score * k] - E[d_score] * E[k]) under the row's weights. The mean of d_score is summed here, since
// taking it from the rounded output would cost accuracy.
struct SoftmaxQueryGradient {
  template <class Team>
  static WEAVER_DEVICE void work(const Gather& gather, const Team& team) {
    const SoftmaxRule rule(gather, team.vector());
    const float peak = gather.peaks[team.row()];
    Share gradient = {};
    for (int chunk = 0; chunk < gather.chunks; ++chunk) {
      const Share d_out = team.values(chunk);
      Share keys = {}, weighted_keys = {};
      float total = 0, d_total = 0;
      team.walk(chunk, [&](const Neighbour& key) {
        const float weight = rule.weight(key, peak), weighted = weight * d_out.dot(key.values, gather.lanes);
        keys.add(weight, key.vector), total += weight;
        weighted_keys.add(weighted, key.vector), d_total += weighted;
      });
      team.join_sum(total), team.join_sum(d_total);
      const float inverse = SoftmaxRule::inverse(total), mean = d_total * inverse;
      if (team.leads()) gather.softmax_rows[team.row() * gather.chunks + chunk] = {peak, inverse, mean, 0.0f};
      keys.scale(mean);
      weighted_keys.add(-1.0f, keys);
      gradient.add(inverse * gather.logit_scale, weighted_keys);
    }
    team.join_sum(gradient);
    team.store_gradient(gradient);
  }
};

// d_k and d_u.
struct SoftmaxKeyGradient {
  template <class Team>
  static WEAVER_DEVICE void work(const Gather& gather, const Team& team) {
    const SoftmaxRule rule(gather, team.vector());
    Share gradient = {};
    for (int chunk = 0; chunk < gather.chunks; ++chunk) {
      const Share values = team.values(chunk);
      Share sum = {};
      team.template walk<true>(chunk, [&](const Neighbour& query) {
        const float weight = rule.weight(query, query.softmax.peak) * query.softmax.inverse_sum;
        gradient.add(weight * (values.dot(query.values, gather.lanes) - query.softmax.mean_d_score), query.vector);
        sum.add(weight, query.values);
      });
      team.join_sum(sum);
      team.store_result(chunk, sum);
    }
    gradient.scale(gather.logit_scale);
    team.join_sum(gradient);
    team.store_gradient(gradient);
  }
};

// The blocks per multiprocessor that a kernel's registers must leave room for; single elements need more addresses.
template <class Pass, int kPacket>
constexpr int kResidentBlocks =
    3 + (kPacket > 1) + (std::is_same_v<Pass, SignedForward> || std::is_same_v<Pass, SoftmaxForward>);

template <class Pass, class T, int kPacket>
__global__ void __launch_bounds__(kGatherThreads, (kResidentBlocks<Pass, kPacket>))
    gather_neighbours(const __grid_constant__ Gather gather) {
  Team<T, kPacket>::run(gather, [&](const Team<T, kPacket>& team) { Pass::work(gather, team); });
}

int lanes_for(int columns) {
  int lanes = 1;
  while (lanes < kWarp && lanes * kShare < columns) lanes *= 2;
  return lanes;
}

// The most elements that every operand lets one access move.
int packet_for(const Call& call, std::initializer_list<Side> sides) {
  int packet = call.vector;
  for (const Side& side : sides) {
    for (const Operand& x : {side.vectors, side.d_vectors, side.values, side.result}) {
      if (x.nodes) packet = std::min(packet, x.run_alignment());
    }
  }
  return packet;
}

Gather plan_by_query(const Call& call, const Side& queries, const Side& keys) {
  constexpr int64_t kLeastHubDegree = 64, kHubOverMean = 4;
  const WeaverProblem& problem = call.problem;
  Gather gather = {};
  gather.own = queries, gather.other = keys, gather.groups = call.groups;
  gather.offsets = problem.mask.row_offsets, gather.neighbours = gather.offsets ? problem.mask.keys : nullptr;
  gather.depth_lanes = lanes_for(keys.vectors.width);
  gather.lanes = std::max(gather.depth_lanes, lanes_for(keys.values.width));
  gather.chunks = ceil_div(keys.values.width, gather.lanes * kShare);
  const int64_t hub_degree = std::max(kLeastHubDegree, kHubOverMean * problem.mask.edges / problem.keys);
  gather.hub_degree = gather.offsets ? static_cast<unsigned>(hub_degree) : UINT32_MAX;
  gather.score = static_cast<WeaverScore>(problem.score);
  gather.logit_scale = static_cast<float>(problem.logit_scale), gather.eps = static_cast<float>(problem.eps);
  gather.peaks = problem.log_sum_exp;
  return gather;
}

Gather by_key(Gather gather, const WeaverMask& mask) {
  std::swap(gather.own, gather.other);
  if (gather.offsets) gather.offsets = mask.column_offsets, gather.neighbours = mask.queries;
  return gather;
}

template <class Pass>
void launch(Call& call, const Gather& gather) {
  const int packet = packet_for(call, {gather.own, gather.other});
  call.with_element_type([&](auto element) {
    using T = decltype(element);
    auto kernel = packet == kVector<T> ? gather_neighbours<Pass, T, kVector<T>> : gather_neighbours<Pass, T, 1>;
    // Pairs serve widths such as 38 in `masked_attention`. Elsewhere they would not repay their build time.
    if constexpr (!kIsFloat32<T> && !std::is_same_v<Pass, SignedForward> && !std::is_same_v<Pass, SignedGradient>) {
      if (packet > 1 && packet < kVector<T>) kernel = gather_neighbours<Pass, T, 2>;
    }
    const int64_t threads = call.groups.count * gather.own.vectors.nodes * gather.lanes;
    call.launch(kernel, ceil_div(threads, kGatherThreads), kGatherThreads, kGatherSharedBytes, gather);
  });
}

}  // namespace

void gathered_forward(Call& call, const Side& queries, const Side& keys) {
  const Gather gather = plan_by_query(call, queries, keys);
  if (gather.score == kSoftmax) launch<SoftmaxForward>(call, gather);
  else launch<SignedForward>(call, gather);
}

void gathered_backward(Call& call, const Side& queries, const Side& keys) {
  Gather gather = plan_by_query(call, queries, keys);
  if (gather.score == kSoftmax) {
    gather.softmax_rows = call.take_scratch<SoftmaxRow>(call.groups.count * queries.vectors.nodes * gather.chunks);
    launch<SoftmaxQueryGradient>(call, gather);
    launch<SoftmaxKeyGradient>(call, by_key(gather, call.problem.mask));
  } else {
    launch<SignedGradient>(call, gather);
    launch<SignedGradient>(call, by_key(gather, call.problem.mask));
  }
}

}  // namespace weaver
