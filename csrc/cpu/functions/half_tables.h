// A function of a 16-bit float is a table.
#pragma once

#include "arithmetic/rounding.h"

namespace samebits {

// The bits of a function's result for the bits of each argument, both of a 16-bit dtype. It is
// filled on first use. Null for a function with two arguments, or one that may need MPFR.
const uint16_t* half_table(int function, Dtype dtype);

}  // namespace samebits
