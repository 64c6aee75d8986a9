// One step of a running sum that loses nothing: see primitives/accumulator.py.
#pragma once

#include "arithmetic/error_free.h"

namespace samebits {

// Adds a term to a sum, and returns the rest, which is finite.
SB_INLINE double absorb(double& sum, double term) {
  const auto [hi, lo] = two_sum(sum, term);
  if (abs(lo) < infinity()) {
    sum = hi;
    return lo;
  }
  if (abs(sum) < infinity() && abs(term) < infinity()) return term;  // it would overflow here
  sum = hi;
  return 0;
}

}  // namespace samebits
