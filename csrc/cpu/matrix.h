// Row-major matrices: copies between dtypes, transposes and row arithmetic.
#pragma once

#include "elements.h"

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

// With `pad`, zeros follow each row up to a whole vector.
template <bool pad = false, class To, class From>
WEAVER_INLINE void copy_rows(Rows<To> to, Rows<From> from, i64 rows, i64 width) {
  const i64 whole = width / kLanes * kLanes, rest = width - whole;
  for (i64 row = 0; row < rows; ++row) {
    To* target = to[row];
    const From* source = from[row];
    for (i64 column = 0; column < whole; column += kLanes) store(target + column, load(source + column));
    if (!rest) continue;
    if constexpr (pad) store(target + whole, load(source + whole, rest));
    else store(target + whole, load(source + whole, rest), rest);
  }
}

WEAVER_INLINE void clear(float* to, i64 floats) {
  for (i64 i = 0; i < floats; i += kLanes) store(to + i, Vec{});
}

WEAVER_INLINE void scale_row(float* row, i64 width, float factor) {
  for (i64 column = 0; column < width; column += kLanes) store(row + column, load(row + column) * factor);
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

// Floats that may lie apart.
struct Strided {
  float* data;
  i64 stride;
};

template <bool add = false>
void copy_strided(Strided to, Strided from, i64 begin, i64 end) {
  if (to.stride == 1 && from.stride == 1) {
    for (i64 i = begin; i < end; i += kLanes) {
      const Vec x = load(from.data + i, end - i);
      store(to.data + i, add ? load(to.data + i, end - i) + x : x, end - i);
    }
    return;
  }
  _Pragma("GCC unroll 4") for (i64 i = begin; i < end; ++i) {
    const float x = from.data[i * from.stride];
    to.data[i * to.stride] = add ? to.data[i * to.stride] + x : x;
  }
}

}  // namespace
