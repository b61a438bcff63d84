// Runs every pass, dtype, score and family without Python, so that an emulator or a sanitizer can.
// Prints the instruction level, then the summed magnitudes of each case's results.
#include <cmath>
#include <cstdio>
#include <cstring>
#include <vector>

#include "common/problem.h"

extern "C" int weaver_cpu_best_level();
extern "C" int weaver_cpu_run(const void* planned, const void* addresses, int level, int threads);
extern "C" void weaver_mask_rows_from_dense(int32_t* index, int64_t queries, int64_t keys, int64_t edges,
                                            const uint8_t* allowed);
extern "C" void weaver_mask_complete(int32_t* index, int64_t queries, int64_t keys, int64_t edges, uint32_t* bits);

constexpr int kNodes = 261, kSteps = 3, kDepth = 5, kWidth = 11;

// Exactly sized (steps, nodes, width), filled with numbers that every dtype holds.
struct Tensor {
  int64_t dtype, nodes, width;
  std::vector<char> bytes;

  Tensor(int64_t dtype, int steps, int nodes, int width)
      : dtype(dtype), nodes(nodes), width(width), bytes(steps * nodes * width * size()) {
    for (size_t i = 0; i < bytes.size() / size(); ++i) {
      const uint32_t random = uint32_t(i + width) * 2654435761u, sign = random & 0x80000000, fraction = random >> 8 & 7;
      const uint32_t bits = dtype == kFloat16 ? sign >> 16 | 0x3800 | fraction << 7
                                              : (sign | 0x3f000000 | fraction << 20) >> (dtype == kBFloat16 ? 16 : 0);
      std::memcpy(&bytes[i * size()], &bits, size());
    }
  }
  void* data() { return bytes.data(); }
  size_t size() const { return dtype == kFloat32 ? 4 : 2; }
  WeaverTensor layout() const { return {nullptr, 0, 0, nodes * width, width, 0}; }

  double magnitude() const {
    double sum = 0;
    for (size_t i = 0; i < bytes.size(); i += size()) {
      uint32_t bits = 0;
      std::memcpy(&bits, &bytes[i], size());
      bits = dtype == kFloat32 ? bits : dtype == kBFloat16 ? bits << 16 : (bits & 0x7fff) << 13;
      float value;
      std::memcpy(&value, &bits, 4);
      sum += std::fabs(value) * (dtype == kFloat16 ? 0x1p112 : 1);
    }
    return sum;
  }
};

// Each node attends to the `reach` nodes after it.
struct Band {
  int64_t edges = 0, words;
  std::vector<int32_t> index;
  std::vector<uint32_t> bits;

  Band(int nodes, int reach) : words((nodes + 31) / 32), bits(2 * nodes * words) {
    std::vector<uint8_t> allowed(nodes * nodes);
    for (int i = 0; i < nodes; ++i)
      for (int j = i + 1; j <= i + reach && j < nodes; ++j) allowed[i * nodes + j] = 1, ++edges;
    index.resize(4 * nodes + 2 + 3 * edges);
    weaver_mask_rows_from_dense(index.data(), nodes, nodes, edges, allowed.data());
    weaver_mask_complete(index.data(), nodes, nodes, edges, bits.data());
  }
};

struct Case {
  WeaverPass forward;
  int dtype, score, nodes, steps, depth, width;
  Band* mask;
  bool additions;  // all that the op has: bias, presence and causality, and over one step, dropout and weights
};

void run_both_passes(const Case& c) {
  const bool attention = c.forward == kAttentionForward, temporal = c.steps > 1;
  Tensor q(c.dtype, 1, c.nodes, c.depth), k = q, d_q = q, d_k = q, v(c.dtype, c.steps, c.nodes, c.width), d_v = v;
  Tensor q_t(c.dtype, 1, c.steps, kDepth), k_t = q_t, d_q_t = q_t, d_k_t = q_t;
  Tensor out(c.dtype, c.steps, c.nodes, attention ? c.width : c.nodes), d_out = out;
  Tensor bias(kFloat32, 1, 1, c.additions * (c.mask ? c.mask->edges : c.nodes * c.nodes));
  Tensor d_bias = bias, weights = bias, d_weights = bias;
  std::vector<float> log_sum_exp(c.nodes);
  std::vector<uint8_t> present(c.nodes);
  for (int node = 0; node < c.nodes; ++node) present[node] = node % 3 != 1;
  uint64_t seed = 5;

  WeaverProblem p{};
  p.dtype = c.dtype, p.score = c.score, p.batch = p.slices = p.heads = 1, p.queries = p.keys = c.nodes;
  p.steps = p.out_steps = c.steps, p.depth = c.depth, p.width = attention * c.width,
  p.temporal_depth = temporal * kDepth;
  p.logit_scale = p.out_scale = 0.5, p.eps = 1e-6, p.keep_scale = 2, p.drop_below = 1 << 23;
  p.q = p.k = p.d_q = p.d_k = q.layout(), p.q_t = p.k_t = p.d_q_t = p.d_k_t = q_t.layout();
  p.v = p.d_v = v.layout(), p.out = p.d_out = out.layout();
  p.bias = p.d_bias = p.weights = p.d_weights = {nullptr, 0, 0, 0, c.mask ? 0 : c.nodes, 1};
  p.present.node = 1, p.mask.edges = -1;

  WeaverAddresses at{};
  at.q = q.data(), at.k = k.data(), at.v = v.data(), at.q_t = q_t.data(), at.k_t = k_t.data(), at.out = out.data();
  at.d_q = d_q.data(), at.d_k = d_k.data(), at.d_v = d_v.data(), at.d_q_t = d_q_t.data(), at.d_k_t = d_k_t.data();
  at.d_out = d_out.data(), at.log_sum_exp = log_sum_exp.data();
  if (c.mask) {
    p.mask.edges = c.mask->edges, p.mask.query_words = p.mask.key_words = c.mask->words;
    at.mask_index = c.mask->index.data(), at.mask_bits = c.mask->bits.data();
  }
  if (c.additions) {
    p.causal_steps = temporal, p.causal_pairs = !temporal;
    at.bias = bias.data(), at.d_bias = d_bias.data(), at.present = present.data();
    if (!temporal) at.seed = &seed, at.weights = weights.data(), at.d_weights = d_weights.data();
  }
  for (p.pass = c.forward; p.pass <= c.forward + 1; ++p.pass) weaver_cpu_run(&p, &at, weaver_cpu_best_level(), 2);
  for (const Tensor* x : {&out, &d_q, &d_k, &d_v, &d_q_t, &d_k_t, &d_bias, &weights})
    std::printf("%g ", x->magnitude());
  std::printf("\n");
}

int main() {
  std::printf("%d\n", weaver_cpu_best_level());
  Band sparse(kNodes, 18), dense(kNodes, 200), large(2100, 3);
  run_both_passes({kAttentionForward, kFloat32, kSoftmax, 2100, 1, 99, 19, &large, false});  // in place
  for (int dtype : {kFloat32, kBFloat16, kFloat16}) {
    const bool additions = dtype == kFloat32;
    run_both_passes({kScoresForward, dtype, kTanimoto, kNodes, 1, kDepth, kWidth, nullptr, false});
    run_both_passes(
        {kAttentionForward, dtype, kSoftmax, 3, 1, kDepth, kWidth, nullptr, additions});  // short, at every level
    for (Band* mask : {(Band*)nullptr, &sparse, &dense}) {
      run_both_passes({kAttentionForward, dtype, kSoftmax, kNodes, 1, kDepth, kWidth, mask, additions});
      for (int score : {kTanimoto, kSoftmax, kDot, kCosine})
        run_both_passes({kAttentionForward, dtype, score, kNodes, kSteps, kDepth, kWidth, mask, additions});
    }
  }
}
