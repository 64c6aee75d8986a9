// The functions' names, numbers and domains.
#pragma once

#include "arithmetic/lanes.h"

// clang-format off
#define SB_UNARY_FUNCTIONS(F)                                                                 \
  F(exp) F(exp2) F(expm1) F(log) F(log2) F(log10) F(log1p) F(sin) F(cos) F(tan) F(asin)       \
  F(acos) F(atan) F(sinh) F(cosh) F(tanh) F(asinh) F(acosh) F(atanh) F(erf) F(erfc) F(erfinv) \
  F(rsqrt) F(sigmoid) F(silu) F(gelu) F(gelu_tanh) F(lgamma) F(digamma)
#define SB_BINARY_FUNCTIONS(F) F(pow) F(atan2) F(hypot)
#define SB_MPFR_FUNCTIONS(F) F(cbrt)
// Only the CPU has native tiers for these.
#define SB_BESSEL_FUNCTIONS(F) F(j0) F(j1) F(y0) F(y1) F(k0) F(k1) F(k0e) F(k1e) F(airy_ai)
// In the order of their numbers.
#define SB_FUNCTIONS(F) \
  SB_UNARY_FUNCTIONS(F) SB_BINARY_FUNCTIONS(F) SB_MPFR_FUNCTIONS(F) SB_BESSEL_FUNCTIONS(F)
// clang-format on

namespace samebits {

enum class FunctionCode : int32_t {
#define SB_ENUMERATOR(name) name,
  SB_FUNCTIONS(SB_ENUMERATOR)
#undef SB_ENUMERATOR
};

// Outside these arguments a unary function and its estimate are both NaN, so no later tier is
// asked.
struct Domain {
  float lowest, highest;
};

SB_INLINE Domain domain_of(FunctionCode function) {
  const auto endless = static_cast<float>(infinity());
  switch (function) {
    case FunctionCode::log:
    case FunctionCode::log2:
    case FunctionCode::log10:
    case FunctionCode::y0:
    case FunctionCode::y1:
    case FunctionCode::k0:
    case FunctionCode::k1:
    case FunctionCode::k0e:
    case FunctionCode::k1e:
    case FunctionCode::rsqrt: return {0, endless};
    case FunctionCode::asin:
    case FunctionCode::acos:
    case FunctionCode::atanh:
    case FunctionCode::erfinv: return {-1, 1};
    case FunctionCode::log1p: return {-1, endless};
    case FunctionCode::acosh: return {1, endless};
    default: return {-endless, endless};
  }
}

}  // namespace samebits
