// The product of complex numbers, whose real and imaginary parts alternate.
#pragma once

#include <stdint.h>

namespace samebits {

// Complex.__mul__ of ops/complex/parts.py, for `count` parts. `out` may be x or y.
template <class T>
void multiply_pairs(const T* x, const T* y, T* out, int64_t count);

}  // namespace samebits
