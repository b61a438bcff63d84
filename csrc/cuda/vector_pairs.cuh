// 16 queries and 16 keys in the hands of one warp: lanes 0 to 15 each own a query, and the others a key.
#pragma once

#include "panels.cuh"

namespace weaver {

// Brings them through a tile, and returns the squared norm of this lane's own. Vectors past the last are zeros.
// For each 16 of their elements it calls visit(first_element, queries, keys, own), with places in the tile.
template <class T, class Visit>
WEAVER_DEVICE float visit_vectors(T* tile, const Matrix<T>& queries, int first_query, const Matrix<T>& keys,
                                  int first_key, Visit visit) {
  const int own = lane_index() % kFragment * kChunkPitch<T> + lane_index() / kFragment * kPanel<T>;
  float squared_norm = 0;
#pragma unroll 1
  for (int first = 0; first < queries.columns; first += kPanel<T>) {
    __syncwarp();
    start_panel(tile, queries, first_query, first);
    start_panel(tile + kPanel<T>, keys, first_key, first);
    ptx::finish_copies();
    __syncwarp();
#pragma unroll 1
    for (int d = 0; d < kPanel<T> && first + d < queries.columns; d += kFragment) {
#pragma unroll
      for (int i = 0; i < kFragment; i += kVector<T>) {
        const auto x = Packet<T, kVector<T>>::load(tile + own + d + i);
        float part = 0;
#pragma unroll
        for (int j = 0; j < kVector<T>; ++j) part = fmaf(x[j], x[j], part);
        squared_norm += part;
      }
      visit(first + d, tile + d, tile + kPanel<T> + d, tile + own + d);
    }
  }
  return squared_norm;
}

}  // namespace weaver
