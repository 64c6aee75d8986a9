// The remainder of a division, which is exact.
#pragma once

#include "arithmetic/big_float.h"

namespace samebits {

// C's fmod, by long division of the significands. The remainder is representable, and a multiple
// of y's last place, so neither product rounds.
SB_OUTLINE double exact_remainder(double x, double y) {
  if (!(abs(x) < infinity() && abs(y) > 0)) return not_a_number();
  if (abs(x) < abs(y)) return x;
  const Unpacked above = unpack(x), below = unpack(y);
  uint64_t rest = above.significand;
  int gap = above.exponent - below.exponent;
  do {
    const int shift = gap < 11 ? gap : 11;
    rest = (rest << shift) % below.significand;
    gap -= shift;
  } while (gap > 0);
  const int half = below.exponent / 2;
  return copysign(
      static_cast<double>(rest) * power_of_two(half) * power_of_two(below.exponent - half), x);
}

}  // namespace samebits
