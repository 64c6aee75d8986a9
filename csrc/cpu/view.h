// A strided tensor as the kernels see it.
#pragma once

#include "arithmetic/rounding.h"

namespace samebits {

constexpr int kMaxDims = 64;

struct Shape {
  int ndim = 0;
  int64_t sizes[kMaxDims];

  int64_t numel() const {
    uint64_t count = 1;  // may wrap on the way to a size of zero
    for (int d = 0; d < ndim; ++d) count *= sizes[d];
    return static_cast<int64_t>(count);
  }
};

struct View : Shape {
  char* data = nullptr;
  Dtype dtype = Dtype::float32;
  int64_t strides[kMaxDims];  // in elements, never negative
};

constexpr int64_t size_of(Dtype dtype) {
  constexpr int64_t sizes[] = {4, 8, 2, 2, 1, 1, 1, 2, 2, 4, 4, 8, 8};
  return sizes[static_cast<int>(dtype)];
}

template <class T>
constexpr Dtype kDtypeOf = sizeof(T) == 4 ? Dtype::float32 : Dtype::float64;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

}  // namespace samebits
