// The functions of NumPy's ufuncs. Each is a BlockKernel, whose output is none of its inputs.
#pragma once

#include "cpu/functions/functions.h"
#include "cpu/numpy/elementwise.h"

namespace samebits::numpy {

// A function that formulas have too. It is not counted, since the tiers' counts are of ops.
template <class T>
void elementary(int code, const T* x, const T* y, T* out, int count, Dtype dtype) {
  Tally tally;
  evaluate<T>(code, x, y, out, count, dtype, tally);
  tally.outputs = tally.to_second = tally.to_third = 0;
}

#define SB_KERNEL(name) \
  template <class T>    \
  void name(int, const T* x, const T* y, T* out, int count, Dtype dtype)
#define SB_INSTANTIATE_KERNEL(name)                                        \
  template void name(int, const float*, const float*, float*, int, Dtype); \
  template void name(int, const double*, const double*, double*, int, Dtype)

// Correctly rounded.
SB_KERNEL(cube_root);
SB_KERNEL(log_add_exp);
SB_KERNEL(log_add_exp2);
SB_KERNEL(complex_modulus);

// The formulas of ops/complex.
SB_KERNEL(complex_product);
SB_KERNEL(complex_exp);

// Smith's formula with no step fused, which is what NumPy's builds for x86 compute.
SB_KERNEL(complex_quotient);
SB_KERNEL(complex_reciprocal);

#undef SB_KERNEL

}  // namespace samebits::numpy
