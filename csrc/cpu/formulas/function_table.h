// The native tiers of each function, compiled for this instruction set.
#pragma once

#include "arithmetic/functions/ball.h"
#include "arithmetic/functions/names.h"
#include "cpu/vector.h"

namespace samebits {

// Tier 1 takes a multiple of this many values.
constexpr int kEstimateStep = 4 * Doubles::size;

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
