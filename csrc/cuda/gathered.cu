// The gathered family: any score over the allowed pairs, by rows for the queries and by columns for the keys.
//
// Values wider than a team are taken in chunks. Gradients are linear in d_score, so each chunk adds its own part.
#include <algorithm>
#include <cfloat>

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
    return gather_.scoring.signed_score(dot, own_term_, term);
  }

 private:
  WEAVER_DEVICE float norm_term(const Share& x) const {
    return gather_.scoring.norm_term(x.dot(x, gather_.depth_lanes));
  }

  const Gather& gather_;
  const Share own_;
  const float own_term_;
};

struct SignedForward {
  static constexpr const char* kName = "gather_signed";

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
  static constexpr const char* kName = "gather_signed_gradients";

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

class SoftmaxRule {
 public:
  WEAVER_DEVICE SoftmaxRule(const Gather& gather, const Share& own)
      : own_(own), lanes_(gather.depth_lanes), scoring_(gather.scoring) {
    if (scoring_.logit_scale < 0) own_.scale(-1.0f);
  }

  WEAVER_DEVICE float logit(const Neighbour& neighbour) const { return own_.dot(neighbour.vector, lanes_); }
  WEAVER_DEVICE float exp(float logit, float peak) const { return scoring_.exp(logit, peak); }

  WEAVER_DEVICE float weight(const Neighbour& neighbour, float peak) const {
    const float value = exp(logit(neighbour), peak);
    return neighbour.present ? value : 0.0f;
  }

  // A node without neighbours gives zeros.
  static WEAVER_DEVICE float inverse(float sum) { return sum == 0 ? 0.0f : ptx::reciprocal(sum); }

 private:
  Share own_;
  const int lanes_;
  const Scoring scoring_;
};

struct SoftmaxForward {
  static constexpr const char* kName = "gather_softmax";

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
  static constexpr const char* kName = "gather_softmax_query_gradients";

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
      gradient.add(inverse * gather.scoring.logit_scale, weighted_keys);
    }
    team.join_sum(gradient);
    team.store_gradient(gradient);
  }
};

// d_k and d_u.
struct SoftmaxKeyGradient {
  static constexpr const char* kName = "gather_softmax_key_gradients";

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
    gradient.scale(gather.scoring.logit_scale);
    team.join_sum(gradient);
    team.store_gradient(gradient);
  }
};

// The blocks per multiprocessor that a kernel's registers must leave room for; single elements need more addresses.
template <class Pass, int kPacket>
constexpr int kResidentBlocks =
    3 + (kPacket > 1) + (std::is_same_v<Pass, SignedForward> || std::is_same_v<Pass, SoftmaxForward>);

// The signed scores' two sides need nothing of each other, so one launch takes both.
template <class Pass>
constexpr int kSides = std::is_same_v<Pass, SignedGradient> ? 2 : 1;

template <class Pass>
struct Gathers {
  Gather sides[kSides<Pass>];
  unsigned first_blocks;  // of the first side
};

template <class Pass, class T, int kPacket>
__global__ void __launch_bounds__(kGatherThreads, (kResidentBlocks<Pass, kPacket>))
    gather_neighbours(const __grid_constant__ Gathers<Pass> gathers) {
  const bool second = kSides<Pass> == 2 && blockIdx.x >= gathers.first_blocks;
  const Gather& gather = gathers.sides[second];
  Team<T, kPacket>::run(gather, blockIdx.x - (second ? gathers.first_blocks : 0),
                        [&](const Team<T, kPacket>& team) { Pass::work(gather, team); });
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

Gather plan(const Call& call, const Side& own, const Side& other, const int32_t* offsets, const int32_t* neighbours) {
  constexpr int64_t kLeastHubDegree = 64, kHubOverMean = 4;
  const WeaverProblem& problem = call.problem;
  Gather gather = {};
  gather.own = own, gather.other = other, gather.groups = call.groups;
  gather.offsets = offsets, gather.neighbours = neighbours;
  gather.depth_lanes = lanes_for(other.vectors.width);
  gather.lanes = std::max(gather.depth_lanes, lanes_for(other.values.width));
  gather.chunks = ceil_div(other.values.width, gather.lanes * kShare);
  const int64_t hub_degree = std::max(kLeastHubDegree, kHubOverMean * problem.mask.edges / own.vectors.nodes);
  gather.hub_degree = offsets ? static_cast<unsigned>(std::min<int64_t>(hub_degree, UINT32_MAX)) : UINT32_MAX;
  gather.scoring = call.scoring(problem.logit_scale);
  gather.peaks = problem.log_sum_exp;
  return gather;
}

Gather by_query(const Call& call, const Side& queries, const Side& keys) {
  return plan(call, queries, keys, call.problem.mask.row_offsets, call.problem.mask.keys);
}

int64_t blocks_for(const Gather& gather) {
  return ceil_div(gather.groups.count * gather.own.vectors.nodes * gather.lanes, kGatherThreads);
}

template <class Pass>
void launch(Call& call, Gathers<Pass> gathers) {
  const Gather& first = gathers.sides[0];
  gathers.first_blocks = static_cast<unsigned>(blocks_for(first));
  int64_t blocks = 0;
  for (const Gather& gather : gathers.sides) blocks += blocks_for(gather);
  const int most = packet_for(call, {first.own, first.other});
  call.with_element_type([&](auto element) {
    using T = decltype(element);
    const auto launch_with = [&](int packet, void (*kernel)(Gathers<Pass>)) {
      char name[48];
      snprintf(name, sizeof name, "%s<%d>", Pass::kName, packet);
      call.launch(name, kernel, blocks, kGatherThreads, kGatherSharedBytes, gathers);
    };
    if (most == kVector<T>) return launch_with(most, gather_neighbours<Pass, T, kVector<T>>);
    // Pairs serve widths such as 38 in `masked_attention`. Elsewhere they would not repay their build time.
    if constexpr (!kIsFloat32<T> && !std::is_same_v<Pass, SignedForward> && !std::is_same_v<Pass, SignedGradient>) {
      if (most > 1) return launch_with(2, gather_neighbours<Pass, T, 2>);
    }
    launch_with(1, gather_neighbours<Pass, T, 1>);
  });
}

}  // namespace

void gathered_forward(Call& call, const Side& queries, const Side& keys) {
  const Gather gather = by_query(call, queries, keys);
  if (call.problem.score == kSoftmax) launch<SoftmaxForward>(call, {{gather}});
  else launch<SignedForward>(call, {{gather}});
}

void gathered_backward(Call& call, const Side& queries, const Side& keys) {
  Gather rows = by_query(call, queries, keys);
  Gather columns = plan(call, keys, queries, call.problem.mask.column_offsets, call.problem.mask.queries);
  if (call.problem.score != kSoftmax) return launch<SignedGradient>(call, {{rows, columns}});
  rows.softmax_rows = call.take_scratch<SoftmaxRow>(call.groups.count * queries.vectors.nodes * rows.chunks);
  columns.softmax_rows = rows.softmax_rows;
  launch<SoftmaxQueryGradient>(call, {{rows}});
  launch<SoftmaxKeyGradient>(call, {{columns}});
}

}  // namespace weaver
