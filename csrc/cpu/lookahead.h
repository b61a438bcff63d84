// Prefetches the rows of a later slice, a few at a time between the products of this one.
//
// One head's rows are short and far apart, which the processor's own prefetcher does not follow; and fetched all at
// once, they would not overlap with any arithmetic.
#pragma once

#include "simd.h"

namespace {

// Into the second cache, for use a while later. The address need not be valid.
WEAVER_INLINE void fetch(const void* address) { __builtin_prefetch(address, 0, 2); }

class Lookahead {
 public:
  struct Stream {  // in bytes
    const char* start;
    i64 steps, step_stride, rows, row_stride, length;
  };

  // Forgets what is left, and sets the pace of `advance`.
  WEAVER_INLINE void restart(float rows_per_work) {
    count_ = current_ = row_ = step_ = 0, credit_ = 0, rate_ = rows_per_work;
  }
  WEAVER_INLINE void add(Stream stream) { streams_[count_++] = stream; }

  WEAVER_INLINE void advance(i64 work) {
    credit_ += work * rate_;
    if (credit_ >= kAtOnce) fetch_rows();
  }

 private:
  static constexpr int kAtOnce = 8;
  Stream streams_[8];
  i64 count_ = 0, current_ = 0, step_ = 0, row_ = 0;
  float credit_ = 0, rate_ = 0;

  __attribute__((noinline)) void fetch_rows() {
    for (i64 wanted = credit_; wanted > 0 && current_ < count_;) {
      const Stream& stream = streams_[current_];
      const i64 rows = smaller(wanted, stream.rows - row_), stride = stream.row_stride;
      const char* first = stream.start + step_ * stream.step_stride + row_ * stride;
      // From the end of the row, since the head before it has usually brought its start.
      for (i64 byte = stream.length - 1; byte >= 0; byte -= 64)
        for (i64 row = 0; row < rows; ++row) __builtin_prefetch(first + row * stride + byte);
      wanted -= rows, credit_ -= rows, row_ += rows;
      if (row_ < stream.rows) continue;
      row_ = 0;
      if (++step_ == stream.steps) step_ = 0, ++current_;
    }
    if (current_ == count_) credit_ = rate_ = 0;
  }
};

}  // namespace
