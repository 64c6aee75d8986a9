// Where a formula's tensors lie. python/device_plan.cpp writes this, and the kernels read it.
#pragma once

#include "arithmetic/opcodes.h"
#include "arithmetic/rounding.h"

namespace samebits {
namespace formulas {

constexpr int kMaxAxes = 8, kMaxTensors = kMaxOperands + kMaxResults;
constexpr int kBlockThreads = 256;

// How a thread gets at its pack: a few neighbours along axis 0.
enum class Access : int32_t {
  number,    // there is no memory
  repeated,  // they are one element
  packed,    // they are contiguous, and aligned as a whole
  strided,
};

struct Kind {
  Dtype dtype;
  Access access;
};

// An operand or a result.
struct Strided {
  union {
    char* data;
    uint64_t word;  // for a number, its bits in the working precision
  };
  Kind kind;
  int64_t strides[kMaxAxes];
};

// For n < 2^31, n / size is n * multiplier >> shift.
struct Axis {
  int64_t size;
  uint32_t multiplier, shift;
};

// Axis 0 is the innermost. With row steps it is the row, and `group` threads share one.
struct Grid {
  int64_t count;  // of elements, or of rows
  int32_t group, axis_count;
  Axis axes[kMaxAxes];
};

}  // namespace formulas
}  // namespace samebits
