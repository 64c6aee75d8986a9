// The Taylor series of the sine and the cosine, for the random streams.
#pragma once

#include "arithmetic/lanes.h"

namespace samebits {

// The sum of y^k / (N + 2k)! by Horner's rule, where Factorial is N!. It ends at 8! or 9! for
// T = float, and at 18! or 19! for double; factorials up to 22! are exact as doubles.
//
// For cos x and sin x / x with |x| <= pi/4, the first term left out is below 3.5e-8 of the sum for
// float, and 5e-21 for double. The unit roundoffs are 6e-8 and 1.1e-16.
template <class T, int N, uint64_t Factorial = 1, class F>
SB_INLINE F circular_series(F y) {
  constexpr T coefficient = static_cast<T>(1.0 / static_cast<double>(Factorial));
  if constexpr (N / 2 == (sizeof(T) == 4 ? 4 : 9)) {
    return coefficient;
  } else {
    return circular_series<T, N + 2, Factorial*(N + 1) * (N + 2)>(y) * y + coefficient;
  }
}

}  // namespace samebits
