// The plain C description of one kernel call, which weaver_kernels/backends/native.py writes: every field is 8 bytes.
// weaver_kernels/backends/interface.py gives each tensor's shape and meaning.
#pragma once

#include <stdint.h>

enum WeaverPass { kAttentionForward, kAttentionBackward, kScoresForward, kScoresBackward };
enum WeaverDtype { kFloat32, kBFloat16, kFloat16 };
enum WeaverScore { kTanimoto, kSoftmax, kDot, kCosine };

// Element (b, s, p, n, h, d), with strides counted in elements. d has stride 1; an axis that is absent has stride 0.
// The nodes of q_t and k_t are their steps.
typedef struct {
  void* data;
  int64_t batch, slice, step, node, head;
} WeaverTensor;

// A float for each pair: (b, s, h, query, key) or, with a mask, (b, s, h, 0, edge). A broadcast axis has stride 0.
typedef struct {
  float* data;
  int64_t batch, slice, head, query, key;
} WeaverPairs;

typedef struct {
  const uint8_t* data;
  int64_t batch, slice, node;
} WeaverPresent;

// row_offsets is null when all pairs are allowed. mask.py describes the parts.
typedef struct {
  int64_t edges;  // -1 without a mask
  const int32_t *row_offsets, *column_offsets, *keys, *queries, *positions;  // and then the visiting order
  int64_t query_words, key_words;         // per row of each bit matrix; 0 when the mask is too sparse to have them
  const uint32_t *query_bits, *key_bits;  // (queries, query_words) of keys, and (keys, key_words) of queries
} WeaverMask;

// The scores passes have heads = steps = 1, and `out` and `d_out` hold a row of `keys` scores for each query.
typedef struct {
  int64_t pass, dtype, score;
  int64_t batch, slices, heads, queries, keys;
  int64_t steps, out_steps;  // of v and of out; equal when there is no temporal factor
  int64_t depth, width;      // head widths of q and k, and of v
  int64_t temporal_depth;    // head width of q_t and k_t; 0 when there is no temporal factor
  int64_t causal_steps, causal_pairs;
  int64_t drop_below;  // plain/dropout.py's threshold
  double logit_scale, out_scale, eps, keep_scale;  // the last multiplies the weights that dropout keeps
  const uint64_t* seed;                            // null without dropout
  float* log_sum_exp;                              // (batch, slices, heads, queries), for softmax
  WeaverMask mask;
  WeaverPresent present;
  WeaverTensor q, k, v, q_t, k_t, out, d_out, d_q, d_k, d_v, d_q_t, d_k_t;
  WeaverPairs bias, weights, d_weights, d_bias;
} WeaverProblem;

// All that changes between calls of one kind, in the order of `Tensors`. A tensor that the call lacks is null.
typedef struct {
  void *q, *k, *v, *q_t, *k_t, *bias, *present, *seed, *mask_index, *mask_bits, *out, *log_sum_exp, *weights;
  void *d_out, *d_weights, *d_q, *d_k, *d_v, *d_q_t, *d_k_t, *d_bias;
} WeaverAddresses;

// Each library exports this as weaver_interface_bytes(), and Python refuses one whose size differs from its own.
#define WEAVER_INTERFACE_BYTES (int64_t)(sizeof(WeaverProblem) + sizeof(WeaverAddresses))

// A planned problem, whose pointers are null, with one call's addresses. Neither needs any alignment.
static inline WeaverProblem weaver_bind(const void* planned, const void* addresses) {
  WeaverProblem p;
  WeaverAddresses at;
  __builtin_memcpy(&p, planned, sizeof p), __builtin_memcpy(&at, addresses, sizeof at);
  p.q.data = at.q, p.k.data = at.k, p.v.data = at.v, p.q_t.data = at.q_t, p.k_t.data = at.k_t;
  p.d_q.data = at.d_q, p.d_k.data = at.d_k, p.d_v.data = at.d_v, p.d_q_t.data = at.d_q_t, p.d_k_t.data = at.d_k_t;
  p.out.data = at.out, p.d_out.data = at.d_out, p.log_sum_exp = (float*)at.log_sum_exp;
  p.bias.data = (float*)at.bias, p.d_bias.data = (float*)at.d_bias;
  p.weights.data = (float*)at.weights, p.d_weights.data = (float*)at.d_weights;
  p.present.data = (const uint8_t*)at.present, p.seed = (const uint64_t*)at.seed;
  if (at.mask_index) {
    p.mask.row_offsets = (const int32_t*)at.mask_index;
    p.mask.column_offsets = p.mask.row_offsets + p.queries + 1;
    p.mask.keys = p.mask.column_offsets + p.keys + 1;
    p.mask.queries = p.mask.keys + p.mask.edges;
    p.mask.positions = p.mask.queries + p.mask.edges;
  }
  if (at.mask_bits) {
    p.mask.query_bits = (const uint32_t*)at.mask_bits;
    p.mask.key_bits = p.mask.query_bits + p.queries * p.mask.query_words;
  }
  return p;
}
