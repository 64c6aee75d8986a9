// The native tiers of each function, compiled for this instruction set.
#pragma once

#include "arithmetic/functions/ball.h"
#include "cpu/vector.h"

namespace samebits {

// Tier 1 takes a multiple of this many values.
constexpr int kEstimateStep = 4 * Doubles::size;

// Outside these arguments a unary function and its estimate are both NaN, so no later tier is
// asked.
struct Domain {
  float lowest = -__builtin_inff(), highest = __builtin_inff();
};

// Unary functions ignore y. Both tiers are null for a function that only MPFR computes.
struct Function {
  const char* name;
  bool binary;
  // Returns the relative error of the estimates.
  double (*estimate)(const float* x, const float* y, double* estimates, int count);
  Enclosure<Doubles> (*enclose)(Doubles x, Doubles y);
  Domain domain = {};
};

// Throws for an unknown number.
const Function& function_numbered(int code);

}  // namespace samebits
