// Exact sums over the rows of contiguous buffers, for kernels that fuse a reduction.
#pragma once

#include <stdint.h>

namespace samebits {

// out[r] = (the sum over i < length of a[r * length + i] * b[r * length + i]) / divisor, rounded
// once to T, on the calling thread. A null b stands for ones.
template <class T>
void sum_rows(const T* a, const T* b, int64_t rows, int64_t length, int64_t divisor, T* out);

}  // namespace samebits
