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
  bool rounds_twice = false;  // to float64, and then to the dtype
};

// Tier 1 for float64 arguments, or null. It takes pairs of vectors, and encloses each vector.
using Float64Tier = void (*)(const double* x, const double* y, Enclosure<Doubles>* out, int count);
Float64Tier float64_tier(int code);

// Throws for an unknown number.
const Function& function_numbered(int code);

}  // namespace samebits
