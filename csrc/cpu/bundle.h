// A bundle is a few nodes that follow each other in the mask's visiting order, and so share many neighbours. These are
// the two products over their edges.
#pragma once

#include "slice.h"

namespace {

constexpr int kGatherVectors = 6;  // of a row at a time, so that a bundle's neighbours stay in the first cache

struct Bundle {
  static constexpr int kMostNodes = 32;
  static constexpr i64 kNodesAhead = 128;  // by then, most of a node's neighbours are yet to be visited

  struct Node {
    i64 number, first_edge, edges;
    i64 start;  // in the thread's `bundle` rows, where each node's edges are padded to whole vectors
    i64 later;  // the node whose rows to prefetch meanwhile
  };
  Node nodes[kMostNodes];
  int count;

  const Node* begin() const { return nodes; }
  const Node* end() const { return nodes + count; }
};

template <class F>
WEAVER_INLINE void for_bundles(const int32_t* offsets, const int32_t* order, Range positions, F f) {
  for (i64 position = positions.begin; position < positions.end;) {
    Bundle bundle;
    int count = 0;
    for (i64 used = 0; count < Bundle::kMostNodes && used < kBundleEdges && position < positions.end; ++position) {
      const i64 node = order[position], edges = offsets[node + 1] - offsets[node];
      const i64 later = order[smaller(position + Bundle::kNodesAhead, positions.end - 1)];
      bundle.nodes[count++] = {node, offsets[node], edges, used, later};
      used += padded(edges);
    }
    bundle.count = count;
    f(bundle);
  }
}

// Where a panel's vectors lie in rows of at least kLanes floats. The last one ends with the row, and so may overlap.
template <int kVectors>
struct Panel {
  i64 last, overlap;

  Panel(i64 column, i64 width)
      : last(smaller((kVectors - 1) * kLanes, width - column - kLanes)), overlap((kVectors - 1) * kLanes - last) {}
  WEAVER_INLINE i64 operator[](int v) const { return v == kVectors - 1 ? last : v * kLanes; }

  WEAVER_INLINE void fetch_from(const float* row) const {
    WEAVER_UNROLL
    for (int v = 0; v < kVectors; ++v) fetch(row + v * kLanes);
    fetch(row + last + kLanes - 1);
  }
};

// dots[edge] = by_query[query].by_key[keys[edge]], in the bundle's numbering of edges.
void edge_dots(const Slice& slice, const Bundle& bundle, float* dots, const int32_t* keys, Matrix by_query,
               Matrix by_key, i64 width) {
  Lookahead* const ahead = slice.ahead;
  const bool outgrows_cache = slice.plan.outgrows_cache;
  for_panels<kGatherVectors>(width, [&](auto vectors, i64 column) {
    constexpr int kVectors = decltype(vectors)::value;
    const Panel<kVectors> panel(column, width);
    const Matrix others = by_key.from(0, column);
    for (const Bundle::Node node : bundle) {
      if (outgrows_cache) panel.fetch_from(by_query[node.later] + column), panel.fetch_from(others[node.later]);
      else ahead->advance(node.edges * kVectors);
      Vec own[kVectors];
      WEAVER_UNROLL
      for (int v = 0; v < kVectors; ++v) own[v] = load(by_query[node.number] + column + panel[v]);
      own[kVectors - 1] = where(first_lanes(panel.overlap), Vec{}, own[kVectors - 1]);
      for (i64 edge = node.start, end = edge + node.edges; edge < end; edge += kLanes) {
        const Vec sums = row_sums(end - edge, [&](i64 i) WEAVER_INLINE_LAMBDA {
          const float* other = others[keys[edge + i]];
          Vec sum = own[0] * load(other + panel[0]);
          WEAVER_UNROLL
          for (int v = 1; v < kVectors; ++v) sum += own[v] * load(other + panel[v]);
          return sum;
        });
        store(dots + edge, column ? load(dots + edge) + sums : sums);
      }
    }
  });
}

// to[node] = the sum over the node's edges of their weights times from[the other end].
struct WeightedSum {
  Matrix to, from;
  const float* weights;  // by rows, in the bundle's numbering; by columns, in the mask's
};

// Sums of one width share a loop, whose length the processor cannot foresee.
template <bool by_column, int kSums>
void weighted_sums(const Slice& slice, const Bundle& bundle, const WeightedSum (&given)[kSums], i64 width) {
  const WeaverMask& mask = slice.plan.mask;
  const int32_t *all_others = by_column ? mask.queries : mask.keys, *all_positions = mask.positions;
  Lookahead* const ahead = slice.ahead;
  const bool outgrows_cache = slice.plan.outgrows_cache;
  for_panels<kSums == 1 ? kGatherVectors : kPanelVectors>(width, [&](auto vectors, i64 column) {
    constexpr int kVectors = decltype(vectors)::value;
    const Panel<kVectors> panel(column, width);
    WeightedSum parts[kSums];
    WEAVER_UNROLL
    for (int s = 0; s < kSums; ++s)
      parts[s] = {given[s].to.from(0, column), given[s].from.from(0, column), given[s].weights};
    for (const Bundle::Node node : bundle) {
      if (outgrows_cache) {
        WEAVER_UNROLL
        for (int s = 0; s < kSums; ++s) {
          panel.fetch_from(parts[s].to[node.later]);
          panel.fetch_from(parts[s].from[node.later]);
        }
      } else {
        ahead->advance(node.edges * kVectors * kSums);
      }
      const int32_t *others = all_others + node.first_edge, *positions = all_positions + node.first_edge;
      constexpr int kChains = kSums * kVectors == 1 ? 4 : kSums * kVectors <= 4 ? 2 : 1;  // of additions, side by side
      Vec sums[kChains][kSums][kVectors] = {};
      const auto add = [&](int chain, i64 edge) WEAVER_INLINE_LAMBDA {
        const i64 other = others[edge], position = by_column ? positions[edge] : node.start + edge;
        WEAVER_UNROLL
        for (int s = 0; s < kSums; ++s) WEAVER_UNROLL
        for (int v = 0; v < kVectors; ++v)
          sums[chain][s][v] += parts[s].weights[position] * load(parts[s].from[other] + panel[v]);
      };
      i64 edge = 0;
      for (; edge + kChains <= node.edges; edge += kChains) WEAVER_UNROLL
      for (int chain = 0; chain < kChains; ++chain) add(chain, edge + chain);
      WEAVER_UNROLL
      for (int chain = 0; chain < kChains - 1; ++chain)
        if (edge + chain < node.edges) add(chain, edge + chain);
      WEAVER_UNROLL
      for (int s = 0; s < kSums; ++s) WEAVER_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        WEAVER_UNROLL
        for (int chain = 1; chain < kChains; ++chain) sums[0][s][v] += sums[chain][s][v];
        store(parts[s].to[node.number] + panel[v], sums[0][s][v]);
      }
    }
  });
}

}  // namespace
