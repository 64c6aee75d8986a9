// Exact sums of slices, gathered by the index of their destination.
#pragma once

#include "cpu/scatter/lists.h"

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
  int64_t source_size = 0;  // in elements
  Indices index, rows;
};

void scatter_totals(Scatter& scatter);

// The same without an index or a base: the entries [starts[d], starts[d + 1]) go to slice d. All
// tensors have one dtype, and the result is contiguous and not empty.
void segment_totals(Scatter& scatter, const int64_t* starts);

// Writes the slices of all lists, on several threads.
void settle_slices(const Scatter& scatter, const Lists& lists);

inline Offsets slice_at(const Scatter& scatter, int64_t destination) {
  Offsets at = Offsets{}.advanced(scatter.step, destination);
  at[kA] = at[kB] = 0;
  return at;
}

// Narrower slices are summed an element at a time.
constexpr int64_t kLeastSlice = 8;

}  // namespace samebits
