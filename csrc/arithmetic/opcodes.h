// The kinds of step that a formula has. primitives/expression.py gives them their meaning.
#pragma once

#include "arithmetic/lanes.h"

namespace samebits {

// clang-format off
// Those that apply<> in steps.h computes, with the number of values that each reads.
#define SB_PLAIN_OPCODES(X)                                                                  \
  X(copy, 1) X(add, 2) X(subtract, 2) X(multiply, 2) X(divide, 2) X(sqrt, 1) X(negate, 1)    \
  X(abs, 1) X(copysign, 2) X(minimum, 2) X(maximum, 2) X(less, 2) X(less_equal, 2)           \
  X(equal, 2) X(not_equal, 2) X(where, 3) X(floor, 1) X(round, 1)
#define SB_OPCODES(X)                                                                        \
  X(constant, 0) SB_PLAIN_OPCODES(X) X(fma, 3) X(fmod, 2) X(narrow, 1) X(function, 1)        \
  X(row_sum, 1) X(row_mean, 1) X(row_max, 1) X(expand, 1) X(complex_product, 2)
// clang-format on

enum class Opcode : int32_t {
#define SB_ENUMERATOR(name, sources) name,
  SB_OPCODES(SB_ENUMERATOR)
#undef SB_ENUMERATOR
      count
};

constexpr int kMaxOperands = 16, kMaxResults = 4, kMaxRegisters = 64;

}  // namespace samebits
