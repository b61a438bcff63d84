// How the gathered kernels share out their work. A team of 1 to 32 lanes takes one node of one group and walks its
// neighbours. Neighbouring teams take neighbouring heads, so a warp reads one stretch of memory per neighbour.
// A hub, a node with far more neighbours than most, is taken by all the block's teams together.
#pragma once

#include "call.cuh"

namespace weaver {

constexpr int kGatherThreads = 128;
constexpr int kShare = 8;  // how many elements of a vector each lane holds
static_assert(kMostDepth <= kShare * kWarp);
constexpr int kGatherSharedBytes = kShare * kGatherThreads * sizeof(float);

// What the softmax's query pass leaves for its key pass, per query and chunk of columns.
struct alignas(16) SoftmaxRow {
  float peak, inverse_sum, mean_d_score, unused;
};

struct Gather {
  Side own, other;
  const int32_t *offsets, *neighbours;  // by own node; null when all pairs are allowed
  Groups groups;
  int lanes;        // per team
  int depth_lanes;  // that share q or k; a team holds lanes / depth_lanes copies
  int chunks;       // of lanes * kShare columns of the values
  unsigned hub_degree;
  Scoring scoring;
  float* peaks;              // (groups, queries): each row's largest logit, over |logit_scale|
  SoftmaxRow* softmax_rows;  // (groups, queries, chunks)
};

// One lane's part of a vector.
struct Share {
  float held[kShare];

  WEAVER_DEVICE void add(float weight, const Share& x) {
#pragma unroll
    for (int i = 0; i < kShare; ++i) held[i] = fmaf(weight, x.held[i], held[i]);
  }

  // Never fused with a later sum, so that a * x - a * x is exactly zero.
  WEAVER_DEVICE void scale(float factor) {
#pragma unroll
    for (int i = 0; i < kShare; ++i) held[i] = __fmul_rn(held[i], factor);
  }

  // Summed as a tree: one large term, as in a large logit, is then rounded 3 times in a lane and not 7.
  WEAVER_DEVICE float dot(const Share& x, int lanes) const {
    static_assert(kShare == 8);
    const auto pair = [&](int i) { return fmaf(held[i], x.held[i], held[i + 1] * x.held[i + 1]); };
    return sum_over_lanes((pair(0) + pair(2)) + (pair(4) + pair(6)), lanes);
  }
};

// The same as it was loaded. The lanes take packets in turn, so each access is contiguous.
template <class T, int kPacket>
struct RawShare {
  Packet<T, kPacket> packets[kShare / kPacket];

  static WEAVER_DEVICE int column(int i, int lanes) { return (i * lanes + (threadIdx.x & (lanes - 1))) * kPacket; }

  WEAVER_DEVICE void load(const T* row, int columns, int lanes) {
#pragma unroll
    for (int i = 0; i < kShare / kPacket; ++i) {
      packets[i] = {};
      if (column(i, lanes) < columns) packets[i] = Packet<T, kPacket>::load(row + column(i, lanes));
    }
  }

  WEAVER_DEVICE Share widened() const {
    Share share;
#pragma unroll
    for (int i = 0; i < kShare; ++i) share.held[i] = packets[i / kPacket][i % kPacket];
    return share;
  }
};

// A neighbour. Teams with fewer than others in their warp are given absent ones, all zeros, to keep in step.
struct Neighbour {
  bool present;
  Share vector, values;
  SoftmaxRow softmax;
};

// Every method is called by the whole warp or, for a hub, by the whole block.
template <class T, int kPacket>
class Team {
 public:
  // Calls work(team) for this team's node, and then for each of the block's hubs.
  template <class Work>
  static WEAVER_DEVICE void run(const Gather& gather, unsigned block, Work work) {
    const int teams = kGatherThreads / gather.lanes, index = threadIdx.x / gather.lanes;
    int turns = 0;
    for (int turn = -1; turn < turns; ++turn) {
      Team team(gather, int64_t{block} * teams + (turn < 0 ? index : turn));
      const bool hub = team.end_ - team.begin_ > gather.hub_degree;
      if (turn < 0) {
        if (__syncthreads_or(hub)) turns = teams;
        if (hub) team.end_ = team.begin_, team.writes_ = false;
      } else {
        if (!hub) continue;
        team.begin_ += index, team.stride_ = teams, team.writes_ = index == 0;
      }
      work(team);
    }
  }

  // This node's place in a (groups, nodes) array.
  WEAVER_DEVICE int64_t row() const { return group_.index * gather_.own.vectors.nodes + node_; }
  WEAVER_DEVICE bool leads() const { return writes_ && (threadIdx.x & (gather_.lanes - 1)) == 0; }

  WEAVER_DEVICE Share vector() const { return load_own(gather_.own.vectors, 0, gather_.depth_lanes); }
  WEAVER_DEVICE Share values(int chunk) const {
    return load_own(gather_.own.values, first_column(chunk), gather_.lanes);
  }

  WEAVER_DEVICE void store_result(int chunk, const Share& x) const {
    if (writes_) store(gather_.own.result.template by_node<T>(group_), first_column(chunk), gather_.lanes, x);
  }

  WEAVER_DEVICE void store_gradient(const Share& x) const {
    const bool first_copy = static_cast<int>(threadIdx.x & (gather_.lanes - 1)) < gather_.depth_lanes;
    if (writes_ && first_copy) store(gather_.own.d_vectors.template vectors<T>(group_), 0, gather_.depth_lanes, x);
  }

  // Calls visit(neighbour) in the mask's order.
  template <bool kWithSoftmaxRows = false, class Visit>
  WEAVER_DEVICE void walk(int chunk, Visit visit) const {
    constexpr int kInFlight = 2;
    const Operand &vectors = gather_.other.vectors, &values = gather_.other.values;
    const T *vector_rows = vectors.start<T>(group_), *value_rows = values.start<T>(group_) + first_column(chunk);
    for (unsigned first = begin_; __any_sync(kAllLanes, first < end_); first += kInFlight * stride_) {
      RawShare<T, kPacket> vector[kInFlight], value[kInFlight];
      SoftmaxRow softmax[kInFlight] = {};
      bool present[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const unsigned edge = first + i * stride_;
        present[i] = edge < end_;
        const int node = !present[i] ? 0 : gather_.neighbours ? gather_.neighbours[edge] : edge;
        vector[i].load(vector_rows + node * vectors.node, present[i] ? vectors.width : 0, gather_.depth_lanes);
        value[i].load(value_rows + node * values.node, present[i] ? values.width - first_column(chunk) : 0,
                      gather_.lanes);
        if (kWithSoftmaxRows && present[i]) {
          softmax[i] = gather_.softmax_rows[(group_.index * vectors.nodes + node) * gather_.chunks + chunk];
        }
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i)
        visit(Neighbour{present[i], vector[i].widened(), value[i].widened(), softmax[i]});
    }
  }

  // For a hub, these join the teams' partial results in a fixed order. Otherwise they change nothing.
  WEAVER_DEVICE void join_sum(Share& x) const { join<kShare, false>(x.held); }
  WEAVER_DEVICE void join_sum(float& x) const { join<1, false>(&x); }
  WEAVER_DEVICE void join_max(float& x) const { join<1, true>(&x); }

 private:
  // Items past the last stand in for it, without neighbours and without writing.
  WEAVER_DEVICE Team(const Gather& gather, int64_t item) : gather_(gather) {
    const int nodes = gather.own.vectors.nodes;
    writes_ = item < gather.groups.count * nodes;
    if (!writes_) item = gather.groups.count * nodes - 1;
    const int64_t position = item / gather.groups.heads;
    group_ = gather.groups.at(position / nodes, item % gather.groups.heads);
    node_ = position % nodes;
    begin_ = gather.offsets ? gather.offsets[node_] : 0;
    end_ = !writes_ ? begin_ : gather.offsets ? gather.offsets[node_ + 1] : gather.other.vectors.nodes;
  }

  WEAVER_DEVICE int first_column(int chunk) const { return chunk * gather_.lanes * kShare; }

  WEAVER_DEVICE Share load_own(const Operand& source, int first, int lanes) const {
    RawShare<T, kPacket> raw;
    raw.load(source.start<T>(group_) + node_ * source.node + first, source.width - first, lanes);
    return raw.widened();
  }

  WEAVER_DEVICE void store(const Matrix<T>& target, int first, int lanes, const Share& x) const {
#pragma unroll
    for (int i = 0; i < kShare / kPacket; ++i) {
      const int column = first + RawShare<T, kPacket>::column(i, lanes);
      if (column < target.columns) Packet<T, kPacket>::rounded(x.held + i * kPacket).store(target.at(node_, column));
    }
  }

  template <int kCount, bool kMax>
  WEAVER_DEVICE void join(float* x) const {
    if (stride_ == 1) return;
    float* partial = reinterpret_cast<float*>(ptx::shared_memory());  // (kCount, threads)
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kCount; ++i) partial[i * kGatherThreads + threadIdx.x] = x[i], x[i] = kMax ? x[i] : 0;
    __syncthreads();
#pragma unroll 1
    for (int thread = threadIdx.x & (gather_.lanes - 1); thread < kGatherThreads; thread += gather_.lanes) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const float other = partial[i * kGatherThreads + thread];
        x[i] = kMax ? fmaxf(x[i], other) : x[i] + other;
      }
    }
  }

  const Gather& gather_;
  Group group_;
  int node_;
  unsigned begin_, end_, stride_ = 1;  // the edges that this team takes
  bool writes_;
};

}  // namespace weaver
