// Rounding to an output dtype, and the test that an estimate is good enough to be rounded.
#pragma once

#include "arithmetic/lanes.h"

namespace samebits {

// The floating-point formats come first. Python passes these numbers: see primitives/cpu.
enum class Dtype : int32_t {
  float32,
  float64,
  bfloat16,
  float16,
  boolean,
  uint8,
  int8,
  uint16,
  int16,
  uint32,
  int32,
  uint64,
  int64,
};

SB_INLINE bool is_float(Dtype dtype) { return dtype <= Dtype::float16; }

struct Format {
  int precision;     // significand bits, the leading one included
  int min_exponent;  // the smallest normal number is 2^min_exponent
  int max_exponent;  // 2^(max_exponent + 1) overflows
};

SB_INLINE Format format_of(Dtype dtype) {
  switch (dtype) {
    case Dtype::float32: return {24, -126, 127};
    case Dtype::bfloat16: return {8, -126, 127};
    case Dtype::float16: return {11, -14, 15};
    default: return {53, -1022, 1023};
  }
}

// 2^exponent, for an exponent in [-1022, 1023].
SB_INLINE double power_of_two(int exponent) {
  return from_bits(static_cast<uint64_t>(exponent + 1023) << 52);
}

// x rounded to nearest even in a float dtype, and held as a double.
//
// For 16 bits: with 2^e the binade of |x|, clamped to the format's range, doubles in the binade of
// shift = 2^(e + 53 - precision) are spaced by the format's ulp at x, and shift is an even multiple
// of it. So |x| + shift rounds |x| as the format would, and subtracting shift again is exact.
template <class V>
SB_INLINE V round_to(V x, Dtype dtype) {
  if (dtype == Dtype::float32) return round_to_float32(x);
  if (dtype == Dtype::float64) return x;
  const Format format = format_of(dtype);
  const V overflow = power_of_two(format.max_exponent + 1);
  const V binade = from_bits(to_bits(x) & (uint64_t{0x7ff} << 52));
  const V shift = min(max(binade, V(power_of_two(format.min_exponent))), overflow) *
                  power_of_two(53 - format.precision);
  const V rounded = (abs(x) + shift) - shift;
  return copysign(select(rounded >= overflow, V(infinity()), rounded), x);
}

// Rounds `lower` into `result`, and tells whether everything in [lower, upper] rounds to the same
// bits. Rounding is monotonic, so the two ends speak for the interval. The caller makes the ends
// enclose the true value, their own rounding errors included. A NaN end is never decided.
template <class V>
SB_INLINE auto rounds_alike(V lower, V upper, Dtype dtype, V& result) {
  result = round_to(lower, dtype);
  return (to_bits(result) == to_bits(round_to(upper, dtype))) & (result == result);
}

}  // namespace samebits
