// Exact sums of slices, gathered by the index of their destination.
#pragma once

#include "cpu/sums/sums.h"

namespace samebits {

struct Indices {
  const int64_t* data = nullptr;
  int64_t step = 0;

  int64_t operator[](int64_t i) const { return data ? data[i * step] : i; }
};

constexpr Role kIndex = kPresent;  // a scatter has no absent terms

// Entry i adds weights[i] * source[rows[i]] to the slice index[i]. All indices are in range.
// Each element of a slice may have indices of its own, at its offset for kIndex. The result may be
// the base itself, and then the work follows the entries alone.
struct Scatter {
  Sums sums;     // a is the source, b the weights if there are any, and the bias the base
  Axes slice;    // within one slice
  Offsets step;  // from one slice, weight or divisor to the next
  int64_t entries = 0, destinations = 0;
  Indices index, rows;
};

void scatter_totals(Scatter& scatter);

}  // namespace samebits
