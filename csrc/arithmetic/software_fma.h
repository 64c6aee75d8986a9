// a * b + c rounded once, for processors without that instruction. The C library's `fma` is not
// used, because on some systems it rounds twice.
#pragma once

#include "arithmetic/lanes.h"

namespace samebits {
namespace software {

// For floats held as doubles: a double that rounds to float as a * b + c does. The product is
// exact, nothing overflows or underflows, and no rounding boundary of a float is odd.
template <class V>
SB_INLINE V fma_for_floats(V a, V b, V c) {
  return odd_sum(a * b, c);
}

// Two parts of 26 bits each (Veltkamp).
template <class V>
SB_INLINE DoubleDouble<V> halves(V x) {
  const V shifted = x * (0x1p27 + 1);
  const V hi = shifted - (shifted - x);
  return {hi, x - hi};
}

// Where `fma_in_range` applies: no step overflows, and the last place of a nonzero product, which
// is at least 2^-960 * 2^-104, is not below the smallest subnormal.
template <class V>
SB_INLINE auto is_in_range(V a, V b, V c) -> decltype(a < b) {
  const auto fits = [](V x) { return (abs(x) < 0x1p480) & ((abs(x) >= 0x1p-480) | (x == 0.0)); };
  return fits(a) & fits(b) & (abs(c) < 0x1p1000);
}

// Dekker's exact product, and then the sum of three by rounding to odd (Boldo and Melquiond, 2008).
// A zero tail is not added, since it would turn -0 into +0.
template <class V>
SB_INLINE V fma_in_range(V a, V b, V c) {
  const DoubleDouble<V> x = halves(a), y = halves(b);
  const V product = a * b;
  const V rest = (((x.hi * y.hi - product) + x.hi * y.lo) + x.lo * y.hi) + x.lo * y.lo;
  const DoubleDouble<V> sum = two_sum(product, c);
  const V tail = odd_sum(sum.lo, rest);
  return select(tail == 0.0, sum.hi, sum.hi + tail);
}

using Wide = unsigned __int128;

// size * 2^exponent, with a sign.
struct Term {
  Wide size;
  int exponent;
  bool negative;
};

SB_INLINE int length_of(Wide size) {
  const auto high = static_cast<uint64_t>(size >> 64), low = static_cast<uint64_t>(size);
  return high ? 128 - __builtin_clzll(high) : 64 - __builtin_clzll(low);
}

SB_INLINE Term term_of(double x) {
  const uint64_t bits = to_bits(x), fraction = bits & ((uint64_t{1} << 52) - 1);
  const int field = static_cast<int>(bits >> 52 & 0x7ff);
  return {fraction | uint64_t{field > 0} << 52, (field > 0 ? field : 1) - 1075, bits >> 63 != 0};
}

SB_INLINE Term with_length(Term x, int length) {
  const int shift = length - length_of(x.size);
  return {x.size << shift, x.exponent - shift, x.negative};
}

// The last bit tells whether any bit was dropped, or was there.
SB_INLINE Wide sticky_shift(Wide size, int count) {
  if (count >= 128) return size != 0;
  return size >> count | ((size >> count << count) != size);
}

// Any arguments, in integers. Both terms get 126 bits, of which the last 20 are zero. The smaller
// loses bits only if it moves by more than 20 places. Then the sum keeps at least 125 bits, and is
// the true sum rounded to odd.
SB_OUTLINE double fma_anywhere(double a, double b, double c) {
  if (!(abs(a) < infinity() && abs(b) < infinity()) || a == 0 || b == 0) return a * b + c;
  if (!(abs(c) < infinity())) return c;
  if (c == 0) return a * b;
  const Term x = term_of(a), y = term_of(b), addend = with_length(term_of(c), 126);
  const Term product =
      with_length({x.size * y.size, x.exponent + y.exponent, x.negative != y.negative}, 126);
  const bool product_leads = product.exponent != addend.exponent
                                 ? product.exponent > addend.exponent
                                 : product.size > addend.size;
  const Term large = product_leads ? product : addend, small = product_leads ? addend : product;
  const Wide moved = sticky_shift(small.size, large.exponent - small.exponent);
  const Wide size = large.negative == small.negative ? large.size + moved : large.size - moved;
  if (size == 0) return 0;

  const Term sum = with_length({size, large.exponent, large.negative}, 127);
  const int normal_unit = sum.exponent + 127 - 53, unit = normal_unit > -1074 ? normal_unit : -1074;
  const auto quarters = static_cast<uint64_t>(sticky_shift(sum.size, unit - sum.exponent - 2));
  const uint64_t units = (quarters + 1 + (quarters >> 2 & 1)) >> 2;
  // The leading bit of a normal number adds 1 to the exponent field, as does a carry.
  const double result =
      unit > 971 ? infinity() : from_bits((static_cast<uint64_t>(unit + 1074) << 52) + units);
  return sum.negative ? -result : result;
}

}  // namespace software

#ifndef SB_HAS_FMA
SB_FUNCTION double fma(double a, double b, double c) {
  using namespace software;
  return is_in_range(a, b, c) ? fma_in_range(a, b, c) : fma_anywhere(a, b, c);
}

SB_FUNCTION float fma(float a, float b, float c) {
  return static_cast<float>(software::fma_for_floats<double>(a, b, c));
}
#endif

}  // namespace samebits
