// Runs every pass, dtype, score and family without Python, so that an emulator or a sanitizer can.
// Prints the instruction level, then the summed magnitudes of each case's results.
#include <cmath>
#include <cstdio>
#include <cstring>
#include <vector>

#include "common/problem.h"

extern "C" int weaver_cpu_best_level();
extern "C" int weaver_cpu_run(const void* problem, int level, int threads);

constexpr int kNodes = 261, kSteps = 3, kDepth = 5, kWidth = 11, kWords = (kNodes + 31) / 32;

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
  size_t size() const { return dtype == kFloat32 ? 4 : 2; }
  WeaverTensor view() { return {bytes.data(), 0, 0, nodes * width, width, 0}; }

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
  std::vector<int32_t> row_offsets{0}, column_offsets{0}, keys, queries, positions;
  std::vector<uint32_t> bits = std::vector<uint32_t>(2 * kNodes * kWords);

  explicit Band(int reach) {
    for (int i = 0; i < kNodes; ++i) {
      for (int j = i + 1; j <= i + reach && j < kNodes; ++j) {
        keys.push_back(j);
        bits[i * kWords + j / 32] |= 1u << j % 32;
        bits[(kNodes + j) * kWords + i / 32] |= 1u << i % 32;
      }
      row_offsets.push_back(keys.size());
    }
    for (int j = 0; j < kNodes; ++j) {
      for (int i = j > reach ? j - reach : 0; i < j; ++i) {
        queries.push_back(i);
        positions.push_back(row_offsets[i] + j - i - 1);
      }
      column_offsets.push_back(queries.size());
    }
    keys.shrink_to_fit(), queries.shrink_to_fit(), positions.shrink_to_fit();
  }
  WeaverMask view() const {
    return {int64_t(keys.size()),
            row_offsets.data(),
            column_offsets.data(),
            keys.data(),
            queries.data(),
            positions.data(),
            kWords,
            bits.data()};
  }
};

void run_both_passes(WeaverPass forward, int dtype, int score, WeaverMask mask, int nodes = kNodes, int steps = 1) {
  const bool attention = forward == kAttentionForward;
  Tensor q(dtype, 1, nodes, kDepth), k = q, d_q = q, d_k = q, v(dtype, steps, nodes, kWidth), d_v = v;
  Tensor out(dtype, steps, nodes, attention ? kWidth : nodes), d_out = out;
  std::vector<float> temporal(steps * steps, 0.25f), d_temporal = temporal, log_sum_exp(nodes);
  WeaverProblem problem{forward,
                        dtype,
                        score,
                        1,
                        1,
                        1,
                        nodes,
                        nodes,
                        steps,
                        steps,
                        kDepth,
                        attention * kWidth,
                        0.5,
                        1e-6,
                        steps > 1 ? temporal.data() : nullptr,
                        d_temporal.data(),
                        log_sum_exp.data(),
                        mask,
                        q.view(),
                        k.view(),
                        v.view(),
                        out.view(),
                        d_q.view(),
                        d_k.view(),
                        d_v.view(),
                        d_out.view()};
  for (; problem.pass <= forward + 1; ++problem.pass) weaver_cpu_run(&problem, weaver_cpu_best_level(), 2);
  std::printf("%g %g %g %g\n", out.magnitude(), d_q.magnitude(), d_k.magnitude(), d_v.magnitude());
}

int main() {
  std::printf("%d\n", weaver_cpu_best_level());
  const Band sparse(18), dense(200);
  for (int dtype : {kFloat32, kBFloat16, kFloat16}) {
    run_both_passes(kScoresForward, dtype, kTanimoto, {});
    run_both_passes(kAttentionForward, dtype, kSoftmax, {}, 3);  // brief, at every level
    for (int score : {kTanimoto, kSoftmax, kDot, kCosine})
      for (WeaverMask mask : {WeaverMask{}, sparse.view(), dense.view()})
        run_both_passes(kAttentionForward, dtype, score, mask, kNodes, kSteps);
  }
}
