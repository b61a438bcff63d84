// Builds a SpatialMask's index in time linear in its edges. weaver_kernels/mask_index.py describes the parts, checks
// the arguments and allocates: nothing here can fail.
#include <stdint.h>

#include <algorithm>
#include <numeric>

#include "export.h"

namespace {

using i64 = int64_t;

constexpr i64 kClusterSizes[] = {32, 1024};  // whose neighbours' rows fit the first cache, and the second

struct Index {
  int32_t *row_offsets, *column_offsets, *keys, *queries, *positions, *query_order, *key_order;

  Index(int32_t* start, i64 query_count, i64 key_count, i64 edges)
      : row_offsets(start),
        column_offsets(row_offsets + query_count + 1),
        keys(column_offsets + key_count + 1),
        queries(keys + edges),
        positions(queries + edges),
        query_order(positions + edges),
        key_order(query_order + query_count) {}
};

// A counting sort's offsets. Once every item has been counted and then placed, they are where each node's items start.
class Buckets {
  int32_t* next_;
  i64 nodes_;

 public:
  Buckets(int32_t* offsets, i64 nodes) : next_(offsets + 1), nodes_(nodes) { std::fill_n(offsets, nodes + 1, 0); }
  void count(i64 node) { ++next_[node]; }
  void open() { std::exclusive_scan(next_, next_ + nodes_, next_, 0); }
  int32_t place(i64 node) { return next_[node]++; }
};

// Grows a cluster of nodes breadth first, the next from what that left of its frontier, and likewise clusters of
// clusters. One queue holds all frontiers, each level's being the tail of the next one's. It needs room for every edge.
void order_by_clusters(const Index& index, i64 nodes, int32_t* queue) {
  int32_t* const placed = index.key_order;
  std::fill_n(placed, nodes, 0);
  i64 heads[3] = {}, tail = 0, unreached = 0;
  for (i64 position = 0; position < nodes; ++position) {
    for (int level = 0; level < 2; ++level)
      if (position % kClusterSizes[level] == 0) heads[level] = tail;
    i64 node = -1;
    for (i64& head : heads) {
      while (head < tail && placed[queue[head]]) ++head;
      if (head == tail) continue;
      node = queue[head++];
      break;
    }
    if (node < 0) node = unreached = std::find(placed + unreached, placed + nodes, 0) - placed;
    placed[node] = 1, index.query_order[position] = node;
    for (i64 edge = index.row_offsets[node], end = index.row_offsets[node + 1]; edge < end; ++edge) {
      const int32_t key = queue[tail] = index.keys[edge];
      tail += !placed[key];
    }
  }
}

// The queries' order, but with each cluster sorted by the length of its columns, which the processor can then foresee.
void order_keys(const Index& index, i64 nodes) {
  constexpr int32_t kLongest = 31;
  const auto length = [&](i64 position) {
    const int32_t* column = index.column_offsets + index.query_order[position];
    return std::min(column[1] - column[0], kLongest);
  };
  for (i64 first = 0; first < nodes; first += kClusterSizes[0]) {
    const i64 end = std::min(first + kClusterSizes[0], nodes);
    int32_t offsets[kLongest + 2];
    Buckets lengths(offsets, kLongest + 1);
    for (i64 position = first; position < end; ++position) lengths.count(length(position));
    lengths.open();
    for (i64 position = first; position < end; ++position)
      index.key_order[first + lengths.place(length(position))] = index.query_order[position];
  }
}

void set_bit_rows(uint32_t* bits, const int32_t* offsets, const int32_t* others, i64 rows, i64 words) {
  std::fill_n(bits, rows * words, 0);
  for (i64 row = 0; row < rows; ++row) {
    uint32_t word = 0, last = 0;  // kept in a register, as each edge would otherwise wait for the store before it
    for (i64 edge = offsets[row], end = offsets[row + 1]; edge < end; ++edge) {
      const uint32_t other = others[edge];
      word = (word & -uint32_t(other / 32 == last)) | 1u << other % 32;
      bits[row * words + (last = other / 32)] = word;
    }
  }
}

}  // namespace

// Fills row_offsets and keys from pairs in any order, but for those whose key is negative. Returns how many are
// distinct. The index has room for `count` edges.
WEAVER_EXPORT i64 weaver_mask_rows_from_pairs(int32_t* start, i64 query_count, i64 key_count, i64 count,
                                              const i64* queries, const i64* keys) {
  const Index index(start, query_count, key_count, count);
  Buckets rows(index.row_offsets, query_count), columns(index.column_offsets, key_count);
  for (i64 i = 0; i < count; ++i)
    if (keys[i] >= 0) rows.count(queries[i]), columns.count(keys[i]);
  rows.open(), columns.open();
  for (i64 i = 0; i < count; ++i) {
    if (keys[i] < 0) continue;
    const i64 place = columns.place(keys[i]);
    index.queries[place] = queries[i], index.positions[place] = keys[i];
  }
  for (i64 i = 0, end = index.column_offsets[key_count]; i < end; ++i)
    index.keys[rows.place(index.queries[i])] = index.positions[i];

  i64 distinct = 0;
  for (i64 query = 0, edge = 0; query < query_count; ++query) {
    for (int32_t last = -1, end = index.row_offsets[query + 1]; edge < end; ++edge) {
      const int32_t key = index.keys[distinct] = index.keys[edge];
      distinct += key != last, last = key;
    }
    index.row_offsets[query + 1] = distinct;
  }
  return distinct;
}

// The same from a matrix of bytes, of which `edges` are not zero.
WEAVER_EXPORT void weaver_mask_rows_from_dense(int32_t* start, i64 query_count, i64 key_count, i64 edges,
                                               const uint8_t* allowed) {
  const Index index(start, query_count, key_count, edges);
  i64 found = index.row_offsets[0] = 0;
  for (i64 query = 0; query < query_count; ++query, allowed += key_count) {
    i64 key = 0;
    const auto take_until = [&](i64 end) {  // writes one entry past the keys, into `queries` or the order
      for (; key < end; ++key) index.keys[found] = key, found += allowed[key] != 0;
    };
    while (key + 8 <= key_count) {
      uint64_t eight;
      __builtin_memcpy(&eight, allowed + key, 8);
      if (eight) take_until(key + 8);
      else key += 8;
    }
    take_until(key_count);
    index.row_offsets[query + 1] = found;
  }
}

// Fills the other parts from those two, and the bits unless they are null.
WEAVER_EXPORT void weaver_mask_complete(int32_t* start, i64 query_count, i64 key_count, i64 edges, uint32_t* bits) {
  constexpr i64 kMostOrderedDegree = 64;  // with more neighbours, no cluster's would fit the cache
  const Index index(start, query_count, key_count, edges);
  const bool clustered = query_count == key_count && edges <= kMostOrderedDegree * query_count;
  if (clustered) order_by_clusters(index, query_count, index.queries);
  else std::iota(index.query_order, index.query_order + query_count, 0);

  Buckets columns(index.column_offsets, key_count);
  for (i64 edge = 0; edge < edges; ++edge) columns.count(index.keys[edge]);
  columns.open();
  for (i64 query = 0; query < query_count; ++query)
    for (i64 edge = index.row_offsets[query], end = index.row_offsets[query + 1]; edge < end; ++edge) {
      const i64 place = columns.place(index.keys[edge]);
      index.queries[place] = query, index.positions[place] = edge;
    }
  if (clustered) order_keys(index, key_count);
  else std::iota(index.key_order, index.key_order + key_count, 0);

  if (!bits) return;
  const i64 query_words = (key_count + 31) / 32, key_words = (query_count + 31) / 32;
  set_bit_rows(bits, index.row_offsets, index.keys, query_count, query_words);
  set_bit_rows(bits + query_count * query_words, index.column_offsets, index.queries, key_count, key_words);
}

// order[edge] = which of the `edges` pairs it is. Returns false unless the pairs are the mask's edges, each once.
WEAVER_EXPORT bool weaver_mask_edge_order(int32_t* start, i64 query_count, i64 key_count, i64 edges, const i64* queries,
                                          const i64* keys, i64* order) {
  const Index index(start, query_count, key_count, edges);
  std::fill_n(order, edges, -1);
  for (i64 i = 0; i < edges; ++i) {
    i64 edge = index.row_offsets[queries[i]], left = index.row_offsets[queries[i] + 1] - edge;
    if (!left) return false;
    for (; left > 1; left -= left / 2) edge += -i64(index.keys[edge + left / 2] <= keys[i]) & left / 2;
    if (index.keys[edge] != keys[i] || order[edge] >= 0) return false;
    order[edge] = i;
  }
  return true;
}
