// Row-major matrices: copies between dtypes, transposes and row arithmetic.
#pragma once

#include "elements.h"
#include "lookahead.h"

namespace {

template <class Element>
struct Rows {
  Element* data;
  i64 stride;

  WEAVER_INLINE Element* operator[](i64 row) const { return data + row * stride; }
  WEAVER_INLINE Rows from(i64 row, i64 column = 0) const { return {data + row * stride + column, stride}; }
};

// Scratch: float32, with room for whole vectors at the end of each row.
using Matrix = Rows<float>;

// With `pad`, zeros follow each row up to a whole vector. With `prefetch`, both sides are fetched `ahead` rows on.
template <bool pad = false, bool prefetch = false, class To, class From>
WEAVER_INLINE void copy_rows(Rows<To> to, Rows<From> from, i64 rows, i64 width, i64 ahead = 0) {
  const i64 whole = width / kLanes * kLanes, rest = width - whole;
  for (i64 row = 0; row < rows; ++row) {
    To* target = to[row];
    const From* source = from[row];
    if constexpr (prefetch)
      for (i64 column = 0; column < width; column += 16)
        fetch(to[row + ahead] + column), fetch(from[row + ahead] + column);
    for (i64 column = 0; column < whole; column += kLanes) store(target + column, load(source + column));
    if (!rest) continue;
    if constexpr (pad) store(target + whole, load(source + whole, rest));
    else store(target + whole, load(source + whole, rest), rest);
  }
}

// A copy that neither reads its target first nor leaves it in the cache. False unless the rows are whole cache lines,
// and one store fills a line. `finish_streaming` must follow before another thread reads them.
#ifdef __AVX512F__
WEAVER_INLINE bool stream_rows(Matrix to, Matrix from, i64 rows, i64 width, i64 ahead) {
  if (uintptr_t(to.data) % sizeof(Vec) || to.stride % kLanes || width % kLanes) return false;
  for (i64 row = 0; row < rows; ++row)
    for (i64 column = 0; column < width; column += kLanes) {
      fetch(from[row + ahead] + column);
      _mm512_stream_ps(to[row] + column, load(from[row] + column));
    }
  return true;
}
WEAVER_INLINE void finish_streaming() { _mm_sfence(); }
#else
WEAVER_INLINE bool stream_rows(Matrix, Matrix, i64, i64, i64) { return false; }
WEAVER_INLINE void finish_streaming() {}
#endif

WEAVER_INLINE void clear(float* to, i64 floats) {
  for (i64 i = 0; i < floats; i += kLanes) store(to + i, Vec{});
}

// Before rows of that width are filled.
WEAVER_INLINE void clear_padding(Matrix x, i64 rows, i64 width) {
  if (width % kLanes)
    for (i64 row = 0; row < rows; ++row) store(x[row] + padded(width) - kLanes, Vec{});
}

WEAVER_INLINE void add_row(float* to, const float* from, i64 width) {
  for (i64 i = 0; i < width; i += kLanes) store(to + i, load(to + i, width - i) + load(from + i, width - i), width - i);
}

WEAVER_INLINE void scale_row(float* row, i64 width, float factor) {
  for (i64 column = 0; column < width; column += kLanes) store(row + column, load(row + column) * factor);
}

WEAVER_INLINE void scale_rows(Matrix x, i64 rows, i64 width, float factor) {
  for (i64 row = 0; row < rows; ++row) scale_row(x[row], width, factor);
}

// Lane i is a[i].b[i], or 0 from `rows` on. Rows are padded with zeros.
WEAVER_INLINE Vec row_dots(Matrix a, Matrix b, i64 rows, i64 width) {
  return row_sums(rows, [&](i64 row) WEAVER_INLINE_LAMBDA {
    Vec sum{};
    if (row < rows)
      for (i64 column = 0; column < width; column += kLanes) sum += load(a[row] + column) * load(b[row] + column);
    return sum;
  });
}

// Writes padded(width) rows of `to`, each padded with zeros to a whole vector.
void transpose(Matrix to, Matrix from, i64 rows, i64 width) {
  for (i64 row = 0; row < rows; row += kLanes)
    for (i64 column = 0; column < width; column += kLanes) {
      Vec block[kLanes];
      WEAVER_UNROLL
      for (int i = 0; i < kLanes; ++i) block[i] = row + i < rows ? load(from[row + i] + column) : Vec{};
      transpose(block);
      WEAVER_UNROLL
      for (int i = 0; i < kLanes; ++i) store(to[column + i] + row, block[i]);
    }
}

// Calls put(column, first row, that column's next vector of rows), and reads nothing past the ends of `from`.
template <class Put>
WEAVER_INLINE void for_columns(Matrix from, i64 rows, i64 width, Put put) {
  for (i64 row = 0; row < rows; row += kLanes)
    for (i64 column = 0; column < width; column += kLanes) {
      Vec block[kLanes];
      WEAVER_UNROLL
      for (int i = 0; i < kLanes; ++i) block[i] = row + i < rows ? load(from[row + i] + column, width - column) : Vec{};
      transpose(block);
      WEAVER_UNROLL
      for (int i = 0; i < kLanes; ++i)
        if (column + i < width) put(column + i, row, block[i]);
    }
}

}  // namespace
