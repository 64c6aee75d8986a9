// The Philox streams of docs/random.md, which dropout and the rejection samplers read.
#pragma once

#include "arithmetic/philox.h"
#include "arithmetic/steps.h"
#include "arithmetic/variates.h"

namespace samebits {

struct Stream {
  uint64_t key;
  uint64_t number;  // the high half of the counter
};

constexpr int64_t kPositions = int64_t{1} << 62;

// Python passes these numbers: see primitives/random.py.
enum class Distribution : int32_t {
  uniform,  // this and the next two are the standard ones, in float64
  normal,
  exponential,
  bernoulli,  // 1 with probability p, in any dtype
};

struct Bernoulli {
  uint32_t last;
  unsigned char one;

  // (word + 1/2) / 2^32 < p for the words below a count. The difference is exact if positive.
  SB_INLINE explicit Bernoulli(double p) {
    const auto ones = static_cast<int64_t>(-floor_of<double>(0.5 - p * 0x1p32));
    last = static_cast<uint32_t>(ones - 1), one = ones > 0;
  }

  SB_INLINE unsigned char operator()(uint32_t word) const { return one & (word <= last); }
};

}  // namespace samebits
