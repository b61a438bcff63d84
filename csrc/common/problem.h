// The plain C description of one kernel call. weaver_kernels/backends/native.py writes it: every field is 8 bytes.
#pragma once

#include <stdint.h>

enum WeaverPass { kAttentionForward, kAttentionBackward, kScoresForward, kScoresBackward };
enum WeaverDtype { kFloat32, kBFloat16, kFloat16 };
enum WeaverScore { kTanimoto, kSoftmax, kDot, kCosine };

// Element (b, s, p, n, h, d), with strides counted in elements. d has stride 1; an axis that is absent has stride 0.
typedef struct {
  void* data;
  int64_t batch, slice, step, node, head;
} WeaverTensor;

// row_offsets is null when all pairs are allowed. mask.py describes the parts.
typedef struct {
  int64_t edges;
  const int32_t *row_offsets, *column_offsets, *keys, *queries, *positions;
  int64_t words;         // per row of a bit matrix; 0 when the mask is too sparse to have them
  const uint32_t* bits;  // (2, nodes, words): keys by query, then queries by key
} WeaverMask;

// The scores passes have heads = steps = 1, and `out` and `d_out` hold a row of `keys` scores for each query.
typedef struct {
  int64_t pass, dtype, score;
  int64_t batch, slices, heads, queries, keys;
  int64_t steps, out_steps;  // of v and of out; equal when there is no temporal factor
  int64_t depth, width;      // head widths of q and k, and of v
  double logit_scale, eps;
  const float* temporal;  // (batch, heads, out_steps, steps), or null
  float* d_temporal;
  float* log_sum_exp;  // (batch, slices, heads, queries), for softmax
  WeaverMask mask;
  WeaverTensor q, k, v, out;
  WeaverTensor d_q, d_k, d_v, d_out;  // backward passes only
} WeaverProblem;
