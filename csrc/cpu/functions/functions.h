// Correctly rounded functions of one or two arguments, over contiguous arrays.
#pragma once

#include <string_view>

#include "arithmetic/rounding.h"
#include "cpu/tiers.h"

namespace samebits {

// The number by which `evaluate` knows a function. Throws for an unknown name.
int function_code(std::string_view name);

// Whether the function takes two arguments. Throws for an unknown number.
bool is_binary(int function);

// out[i] = f(x[i], y[i]) rounded once to `dtype`, which is no wider than T. y is null for a unary
// function. The arrays need no padding or alignment, and out may be x or y.
template <class T>
void evaluate(int function, const T* x, const T* y, T* out, int64_t count, Dtype dtype,
              Tally& tally);

// The last tier, which the border with Python supplies. Any thread may call it.
double last_resort(const char* name, double x, double y, Dtype dtype);

}  // namespace samebits
