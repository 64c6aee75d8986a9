// The functions, by name. Each with native tiers has estimate::name and enclosure::name.
#pragma once

#include "arithmetic/functions/enclosures.h"
#include "arithmetic/functions/estimates.h"
#include "arithmetic/functions/gamma.h"
#include "arithmetic/functions/powers.h"

// clang-format off
#define SB_UNARY_FUNCTIONS(F)                                                                 \
  F(exp) F(exp2) F(expm1) F(log) F(log2) F(log10) F(log1p) F(sin) F(cos) F(tan) F(asin)       \
  F(acos) F(atan) F(sinh) F(cosh) F(tanh) F(asinh) F(acosh) F(atanh) F(erf) F(erfc) F(erfinv) \
  F(rsqrt) F(sigmoid) F(silu) F(gelu) F(gelu_tanh) F(lgamma) F(digamma)
#define SB_BINARY_FUNCTIONS(F) F(pow) F(atan2) F(hypot)
#define SB_MPFR_FUNCTIONS(F) F(cbrt) F(j0) F(j1) F(y0) F(y1)
// In the order of their numbers.
#define SB_FUNCTIONS(F) SB_UNARY_FUNCTIONS(F) SB_BINARY_FUNCTIONS(F) SB_MPFR_FUNCTIONS(F)
// clang-format on
