// The gathered family: only allowed pairs are visited, by rows and then by columns. A vector's lanes are edges.
//
// Each stage runs over a bundle of rows before the next begins, which lets the processor overlap their short chains.
#pragma once

#include "bundle.h"
#include "softmax.h"
#include "values.h"

namespace {

// Each node's vectors: the caller's own where the plan is in place, and otherwise packed ones.
struct Operands {
  Matrix q, k, u, out, d_q, d_k, d_u;  // going backward, `out` is its gradient
  i64 depth, columns;

  explicit Operands(const Slice& slice) {
    const Plan& plan = slice.plan;
    const TeamScratch& shared = slice.shared;
    const auto choose = [&](const WeaverTensor& x, Matrix packed) {
      return plan.in_place && x.data ? Matrix{(float*)x.data + slice.place.offset_in(x), x.node} : packed;
    };
    q = choose(plan.q, shared.query.rows), d_q = choose(plan.d_q, shared.query.d_rows);
    k = choose(plan.k, shared.key.rows), d_k = choose(plan.d_k, shared.key.d_rows);
    u = choose(plan.v, shared.u), d_u = choose(plan.d_v, shared.d_u);
    out = choose(plan.backward ? plan.d_out : plan.out, shared.d_out);
    depth = plan.in_place ? plan.depth : padded(plan.depth);
    columns = plan.in_place ? plan.columns : padded(plan.columns);
  }
};

// Null if the call has no such tensor.
WEAVER_INLINE float* edges_of(const Slice& slice, const WeaverPairs& x) {
  return x.data ? slice.part_of(x).data : nullptr;
}

// An absent key's edges get the bias that removes them. For a signed score that is 0, as its k was packed as zeros.
void remove_absent_edges(const Slice& slice) {
  const Plan& plan = slice.plan;
  const Range edges = slice.team.share(plan.mask.edges);
  const float *bias = edges_of(slice, plan.bias), removed = plan.score == kSoftmax ? -kInfinity : 0;
  for (i64 edge = edges.begin; edge < edges.end; ++edge) {
    const float choices[] = {removed, bias ? bias[edge] : 0};  // a branch could not be foreseen
    slice.shared.edge_bias[edge] = choices[slice.has(plan.mask.keys[edge])];
  }
}

WEAVER_INLINE const float* edge_bias(const Slice& slice) {
  return slice.plan.present.data ? slice.shared.edge_bias : edges_of(slice, slice.plan.bias);
}

// The numbers of a bundle's edges, and the stages that turn their dots into weights. Going backward, these also turn
// the weights' gradients into the dots', and leave both in the team's scratch for the pass by columns.
struct EdgeRows {
  const Slice& slice;
  const Bundle& bundle;
  float *keys, *weights, *grads, *terms;  // the keys are int32

  EdgeRows(const Slice& slice, const Bundle& bundle) : slice(slice), bundle(bundle) {
    const Matrix rows = slice.local.bundle;
    keys = rows[0], weights = rows[1], grads = rows[2], terms = rows[3];
  }

  // Calls f(a vector's start here, its first edge in the mask, how many edges the node has from there on).
  template <class F>
  static WEAVER_INLINE void for_vectors(const Bundle::Node node, F f) {
    for (i64 i = 0; i < node.edges; i += kLanes) f(node.start + i, node.first_edge + i, node.edges - i);
  }

  // A vector for each node, which `fold` turns into a number for each.
  struct Totals {
    Vec parts[Bundle::kMostNodes];
    float of[Bundle::kMostNodes];

    template <bool by_maximum = false>
    WEAVER_INLINE void fold(int count) {
      for (int i = count; i % 4; ++i) parts[i] = Vec{};
      for (int first = 0; first < count; first += kLanes) {
        const auto part = [&](i64 i) WEAVER_INLINE_LAMBDA { return parts[first + i]; };
        store(of + first, by_maximum ? row_maxima(count - first, part) : row_sums(count - first, part));
      }
    }
  };

  // Padding names key 0, whose dots every stage discards.
  template <bool backward>
  WEAVER_INLINE void compute_dots(const Operands& x) const {
    const float* all_keys = (const float*)slice.plan.mask.keys;
    for (const Bundle::Node node : bundle)
      for_vectors(node, [&](i64 at, i64 edge, i64 rest) { store(keys + at, load(all_keys + edge, rest)); });
    edge_dots(slice, bundle, weights, (const int32_t*)keys, x.q, x.k, x.depth);
    if constexpr (backward) edge_dots(slice, bundle, grads, (const int32_t*)keys, x.out, x.u, x.columns);
  }

  void drop(float* numbers) const {
    const Dropout dropout(slice);
    for (const Bundle::Node node : bundle) {
      const uint32_t hash = dropout.query_hashes(node.number)[0];
      for_vectors(node, [&](i64 at, i64, i64) {
        store(numbers + at, dropout.apply(load(numbers + at), hash, (Bits)load(keys + at)));
      });
    }
  }

  static WEAVER_INLINE void add(float* to, Vec x, i64 count) { store(to, load(to, count) + x, count); }

  void keep(float* by_edge, const float* numbers) const {
    for (const Bundle::Node node : bundle)
      for_vectors(node, [&](i64 at, i64 edge, i64 rest) { store(by_edge + edge, load(numbers + at), rest); });
  }

  template <bool backward>
  void softmax() const {
    const Plan& plan = slice.plan;
    const TeamScratch& shared = slice.shared;
    const EdgeRows own = *this;  // in registers
    const int count = bundle.count;
    const bool plain = plan.plain, causal = plan.causal_pairs;
    const float *bias = edge_bias(slice), *d_weights = edges_of(slice, plan.d_weights);
    float* const d_bias = edges_of(slice, slice.d_bias);
    const float logit_scale = plan.logit_scale;
    Totals tops, sums, mean_grads;

    for (int i = 0; i < count; ++i) {
      const Bundle::Node node = bundle.nodes[i];
      Vec top = splat(kLowest);
      for_vectors(node, [&](i64 at, i64 edge, i64 rest) WEAVER_INLINE_LAMBDA {
        Vec logit = load(own.weights + at) * (logit_scale * kLog2E);
        if (!plain) {
          if (bias) logit += in_base_two(load(bias + edge, rest));
          if (causal) logit = (Bits)load(own.keys + at) > uint32_t(node.number) ? splat(-kInfinity) : logit;
          if (backward && d_weights) store(own.grads + at, load(own.grads + at) + load(d_weights + edge, rest));
        }
        logit = where(first_lanes(rest), logit, splat(-kInfinity));
        store(own.weights + at, logit);
        top = maximum(top, logit);
      });
      tops.parts[i] = top;
    }
    tops.fold<true>(count);
    if (backward && plan.seed) drop(grads);

    for (int i = 0; i < count; ++i) {
      Vec sum{}, mean_grad{};
      for_vectors(bundle.nodes[i], [&](i64 at, i64, i64 rest) WEAVER_INLINE_LAMBDA {
        const Vec weight = power_of_two(load(own.weights + at) - tops.of[i]);
        store(own.weights + at, weight);
        sum += weight;
        if constexpr (backward) mean_grad += weight * where(first_lanes(rest), load(own.grads + at), Vec{});
      });
      sums.parts[i] = sum;
      if constexpr (backward) mean_grads.parts[i] = mean_grad;
    }
    sums.fold(count);
    if constexpr (backward) mean_grads.fold(count);
    for (int i = 0; i < count; i += kLanes) store(sums.of + i, reciprocal_or_zero(load(sums.of + i)));

    for (int i = 0; i < count; ++i)
      for_vectors(bundle.nodes[i], [&](i64 at, i64 edge, i64 rest) WEAVER_INLINE_LAMBDA {
        const Vec weight = load(own.weights + at) * sums.of[i];
        store(own.weights + at, weight);
        if constexpr (backward) {
          const Vec d_logit = weight * (load(own.grads + at) - mean_grads.of[i] * sums.of[i]);
          if (d_bias) add(d_bias + edge, d_logit, rest);
          store(own.grads + at, d_logit * logit_scale);
          store(shared.edge_grads + edge, d_logit * logit_scale, rest);
        }
      });
    if (plan.seed) drop(weights);
    if (backward || plan.weights.data) keep(backward ? shared.edge_weights : edges_of(slice, plan.weights), weights);
  }

  template <WeaverScore score, bool backward>
  void apply_rule() const {
    const Plan& plan = slice.plan;
    const TeamScratch& shared = slice.shared;
    const EdgeRows own = *this;
    const float* const bias = edge_bias(slice);
    float* const d_bias = edges_of(slice, slice.d_bias);
    const float logit_scale = plan.logit_scale, *key_terms = shared.key.terms;
    if constexpr (kUsesNorms<score>)
      for (const Bundle::Node node : bundle)
        for (i64 at = node.start; at < node.start + node.edges; ++at)
          own.terms[at] = key_terms[((const int32_t*)own.keys)[at]];
    Totals d_norms;
    for (int i = 0; i < bundle.count; ++i) {
      const Bundle::Node node = bundle.nodes[i];
      Vec d_norm{};
      for_vectors(node, [&](i64 at, i64 edge, i64 rest) WEAVER_INLINE_LAMBDA {
        const auto pair = Rule<score>::evaluate(load(own.weights + at), splat(shared.query.terms[node.number]),
                                                load(own.terms + at, rest), logit_scale);
        const Vec weight = bias ? pair.score + load(bias + edge, rest) : pair.score;
        if constexpr (!backward) return store(own.weights + at, weight);
        const Vec grad = load(own.grads + at);
        store(own.grads + at, grad * pair.d_dot);
        store(shared.edge_weights + edge, weight, rest);
        store(shared.edge_grads + edge, grad * pair.d_dot, rest);
        if (d_bias) add(d_bias + edge, grad, rest);
        if constexpr (kUsesNorms<score>) store(shared.edge_terms + edge, grad * pair.d_key_norm, rest);
        d_norm += where(first_lanes(rest), grad * pair.d_query_norm, Vec{});
      });
      d_norms.parts[i] = d_norm;
    }
    if constexpr (backward && kUsesNorms<score>) {
      d_norms.fold(bundle.count);
      for (int i = 0; i < bundle.count; ++i) shared.query.d_norms[bundle.nodes[i].number] = d_norms.of[i];
    }
  }
};

WEAVER_INLINE const int32_t* query_order(const Plan& plan) { return plan.mask.positions + plan.mask.edges; }
WEAVER_INLINE const int32_t* key_order(const Plan& plan) { return query_order(plan) + plan.queries; }

// Prefetches the entries that a bundle's later nodes have in arrays of edges.
template <int kCount>
WEAVER_INLINE void fetch_edges(const Bundle& bundle, const int32_t* offsets, const void* const (&arrays)[kCount]) {
  for (const Bundle::Node& node : bundle) {
    const i64 first = offsets[node.later], last = offsets[node.later + 1] - 1;
    WEAVER_UNROLL
    for (int i = 0; i < kCount; ++i) fetch((const float*)arrays[i] + first), fetch((const float*)arrays[i] + last);
  }
}

template <WeaverScore score>
WEAVER_INLINE void fetch_kept_edges(const Slice& slice, const Bundle& bundle) {
  const TeamScratch& shared = slice.shared;
  fetch_edges(bundle, slice.plan.mask.row_offsets, {shared.edge_weights, shared.edge_grads});
  if constexpr (kUsesNorms<score>) fetch_edges(bundle, slice.plan.mask.row_offsets, {shared.edge_terms});
}

// Gives `out` or, going backward, d_q.
template <WeaverScore score, bool backward>
void pass_by_rows(const Slice& slice, const Operands& x) {
  const Plan& plan = slice.plan;
  const WeaverMask& mask = plan.mask;
  for_bundles(mask.row_offsets, query_order(plan), slice.team.share(plan.queries), [&](const Bundle& bundle) {
    if (plan.outgrows_cache) {
      fetch_edges(bundle, mask.row_offsets, {mask.keys});
      if (plan.bias.data) fetch_edges(bundle, mask.row_offsets, {edge_bias(slice)});
      if (slice.d_bias.data) fetch_edges(bundle, mask.row_offsets, {edges_of(slice, slice.d_bias)});
      if constexpr (backward) fetch_kept_edges<score>(slice, bundle);
    }
    const EdgeRows rows(slice, bundle);
    rows.compute_dots<backward>(x);
    if constexpr (score == kSoftmax) rows.softmax<backward>();
    else rows.apply_rule<score, backward>();
    if constexpr (backward) weighted_sums<false>(slice, bundle, {{x.d_q, x.k, rows.grads}}, x.depth);
    else weighted_sums<false>(slice, bundle, {{x.out, x.u, rows.weights}}, x.columns);
  });
  slice.team.wait();
}

template <WeaverScore score>
void gathered_forward(const Slice& slice) {
  const Plan& plan = slice.plan;
  const Operands x(slice);
  pass_by_rows<score, false>(slice, x);
  if (plan.in_place) return;
  for_blocks(slice.team.share(plan.queries), plan.stage_nodes, [&](Range block) {
    write_nodes(slice, plan.out, x.out.from(block.begin), block, plan.out_steps, plan.width);
  });
}

template <WeaverScore score>
void gathered_backward(const Slice& slice) {
  const Plan& plan = slice.plan;
  const WeaverMask& mask = plan.mask;
  const TeamScratch& shared = slice.shared;
  const Operands x(slice);
  pass_by_rows<score, true>(slice, x);
  const WeightedSum d_k{x.d_k, x.q, shared.edge_grads}, d_u{x.d_u, x.out, shared.edge_weights};
  for_bundles(mask.column_offsets, key_order(plan), slice.team.share(plan.keys), [&](const Bundle& bundle) {
    if (plan.outgrows_cache && plan.queries == plan.keys) {
      fetch_edges(bundle, mask.column_offsets, {mask.queries, mask.positions});
      fetch_kept_edges<score>(slice, bundle);  // a node's column draws on the rows of nodes near it
    }
    if constexpr (kUsesNorms<score>)
      for (const Bundle::Node node : bundle) {
        float sum = 0;
        for (i64 i = 0; i < node.edges; ++i) sum += shared.edge_terms[mask.positions[node.first_edge + i]];
        shared.key.d_norms[node.number] = sum;
      }
    if (x.depth == x.columns) return weighted_sums<true>(slice, bundle, {d_k, d_u}, x.depth);
    weighted_sums<true>(slice, bundle, {d_k}, x.depth);
    weighted_sums<true>(slice, bundle, {d_u}, x.columns);
  });
  slice.team.wait();
}

}  // namespace
