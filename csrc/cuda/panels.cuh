// Moving a panel, 16 rows of 128 bytes, between global and shared memory. Each function is called by a whole warp.
#pragma once

#include "fragments.cuh"
#include "operand.cuh"

namespace weaver {

constexpr int kPanelVectors = 8;
constexpr int kChunkPanels = 3;  // a chunk is as many columns as a warp sums at a time: 192 of 16 bits, 96 of 32

template <class T>
constexpr int kPanel = kPanelVectors * kVector<T>;
template <class T>
constexpr int kChunk = kChunkPanels * kPanel<T>;
template <class T>
constexpr int kPanelFragments = kPanel<T> / kFragment;
template <class T>
constexpr int kChunkFragments = kChunk<T> / kFragment;

// An odd number of vectors from row to row puts eight rows in different banks.
template <class T>
constexpr int kPanelPitch = kPanel<T> + kVector<T>;
template <class T>
constexpr int kChunkPitch = kChunk<T> + kVector<T>;

// How many panels of the chunk at `first_column` hold any of `columns`.
template <class T>
WEAVER_DEVICE int panels_in_chunk(int columns, int first_column) {
  return min(kChunkPanels, ceil_div(columns - first_column, kPanel<T>));
}

// Starts filling a panel of a chunk from a matrix with `vectors`, and with zeros beyond its edges.
template <class T>
WEAVER_DEVICE void start_aligned_panel(T* panel, const Matrix<T>& source, int first_row, int first_column) {
  const int row = lane_index() / kPanelVectors, column = lane_index() % kPanelVectors * kVector<T>;
  const int bytes = max(0, min(kVector<T>, source.columns - first_column - column)) * sizeof(T);
  const int rows = source.rows - first_row - row;
  const T* from = source.at(first_row + row, first_column + column);
  T* to = panel + row * kChunkPitch<T> + column;
  constexpr int kRowsAtOnce = kWarp / kPanelVectors;
#pragma unroll
  for (int below = 0; below < kFragment; below += kRowsAtOnce, from += kRowsAtOnce * source.row_stride) {
    ptx::start_copy(to + below * kChunkPitch<T>, from, below < rows ? bytes : 0);
  }
}

// The same for any matrix.
template <class T>
WEAVER_DEVICE void start_panel(T* panel, const Matrix<T>& source, int first_row, int first_column) {
  if (source.vectors) return start_aligned_panel(panel, source, first_row, first_column);
#pragma unroll 1
  for (int column = lane_index(); column < kPanel<T>; column += kWarp) {
    const int rows = first_column + column < source.columns ? source.rows - first_row : 0;
    const T* from = source.at(first_row, first_column + column);
    T loaded[kFragment] = {};  // all loads are under way before the first store waits for one
#pragma unroll
    for (int row = 0; row < kFragment; ++row, from += source.row_stride) {
      if (row < rows) loaded[row] = *from;
    }
#pragma unroll
    for (int row = 0; row < kFragment; ++row) panel[row * kChunkPitch<T> + column] = loaded[row];
  }
}

// Writes the part of a panel that lies within the matrix.
template <class T>
WEAVER_DEVICE void store_panel(const Matrix<T>& target, int first_row, int first_column, const T* panel, int pitch) {
  const int rows = min(kFragment, target.rows - first_row), columns = min(kPanel<T>, target.columns - first_column);
  const int in_vectors = target.vectors ? columns / kVector<T> * kVector<T> : 0;
  if (const int column = lane_index() % kPanelVectors * kVector<T>; column < in_vectors) {
    T* to = target.at(first_row, first_column + column);
#pragma unroll 1
    for (int row = lane_index() / kPanelVectors; row < rows; row += kWarp / kPanelVectors) {
      Packet<T, kVector<T>>::load(panel + row * pitch + column).store(to + row * target.row_stride);
    }
  }
#pragma unroll 1
  for (int column = in_vectors + lane_index(); column < columns; column += kWarp) {
    T* to = target.at(first_row, first_column + column);
#pragma unroll 4
    for (int row = 0; row < rows; ++row) to[row * target.row_stride] = panel[row * pitch + column];
  }
}

// Rounds fragments that stand side by side and writes them, through a panel of this warp's own, in whole rows.
// If they do not fill their last panel, the matrix must end with them.
template <class T, int kCount>
WEAVER_DEVICE void store_fragments(const Matrix<T>& target, int first_row, int first_column,
                                   const Fragment (&fragments)[kCount], T* panel) {
#pragma unroll
  for (int first = 0; first < kCount; first += kPanelFragments<T>) {
    const int column = first_column + first * kFragment;
    if (column >= target.columns) break;
    __syncwarp();
#pragma unroll
    for (int j = 0; j < kPanelFragments<T> && first + j < kCount; ++j) {
#pragma unroll
      for (int i = 0; i < Fragment::kHeld; i += 2) {
        T* to = panel + Fragment::row(i) * kPanelPitch<T> + j * kFragment + Fragment::column(i);
        Packet<T, 2>::rounded(fragments[first + j].held + i).store(to);
      }
    }
    __syncwarp();
    store_panel(target, first_row, column, panel, kPanelPitch<T>);
  }
}

}  // namespace weaver
