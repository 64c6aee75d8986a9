// Exact binary fractions of bounded length, and the rounding of their quotients and roots.
//
// Results are written in place, never to an operand, and the caller lends the spare numbers: a GPU
// reserves the deepest stack of any kernel for every thread that it can hold.
#pragma once

#include "arithmetic/rounding.h"

namespace samebits {

// A finite double as (-1)^negative * significand * 2^exponent.
struct Unpacked {
  uint64_t significand;
  int exponent;
  bool negative;
};

SB_INLINE Unpacked unpack(double x) {
  const uint64_t bits = to_bits(x), fraction = bits & ((uint64_t{1} << 52) - 1);
  const int biased = static_cast<int>(bits >> 52) & 0x7ff;
  if (biased == 0) return {fraction, -1074, bits >> 63 != 0};
  return {fraction | uint64_t{1} << 52, biased - 1075, bits >> 63 != 0};
}

SB_INLINE int bit_length(uint64_t x) {
#ifdef __CUDACC__
  return 64 - __clzll(x);
#else
  return x ? 64 - __builtin_clzll(x) : 0;
#endif
}

// (-1)^negative * the sum of digits[i] * 2^(32 * (first + i)), with no zero digit at either end.
struct BigFloat {
  // The longest number is alpha times a sum of 2^63 products of doubles, plus a product. Its bits
  // lie between 2^-3222 and 2^3136: 200 digits, and a few more for ends and carries.
  static constexpr int kCapacity = 208;

  int count = 0, first = 0;
  bool negative = false;
  uint32_t digits[kCapacity];

  SB_INLINE BigFloat() {}
  SB_INLINE BigFloat& set(double x) { return set(unpack(x)); }
  SB_INLINE BigFloat& set(int64_t natural) {
    return set(Unpacked{static_cast<uint64_t>(natural), 0, false});
  }
  SB_OUTLINE BigFloat& set(Unpacked x) {
    count = 3, first = x.exponent >> 5, negative = x.negative;
    const int shift = x.exponent & 31;
    const uint64_t high = x.significand >> (32 - shift);
    digits[0] = static_cast<uint32_t>(x.significand << shift);
    digits[1] = static_cast<uint32_t>(high);
    digits[2] = static_cast<uint32_t>(high >> 32);
    return trim();
  }
  SB_INLINE BigFloat& negate() {
    negative = !negative;
    return *this;
  }
  BigFloat(const BigFloat&) = delete;
  SB_OUTLINE BigFloat& operator=(const BigFloat& other) {
    count = other.count, first = other.first, negative = other.negative;
    for (int i = 0; i < count; ++i) digits[i] = other.digits[i];
    return *this;
  }

  SB_INLINE int sign() const { return count == 0 ? 0 : negative ? -1 : 1; }
  SB_INLINE int end() const { return first + count; }
  SB_INLINE uint64_t digit(int place) const {
    return place >= first && place < end() ? digits[place - first] : 0;
  }

  SB_OUTLINE BigFloat& trim() {
    while (count > 0 && digits[count - 1] == 0) --count;
    int zeros = 0;
    while (zeros < count && digits[zeros] == 0) ++zeros;
    count -= zeros, first += zeros;
    for (int i = 0; zeros > 0 && i < count; ++i) digits[i] = digits[i + zeros];
    return *this;
  }

  // The leading 64 bits of a number other than zero. The last is set if anything follows them.
  SB_FUNCTION Unpacked leading() const {
    const int top = end() - 1, used = bit_length(digit(top));
    const uint64_t third = digit(top - 2);
    const uint64_t bits = (digit(top) << 32 | digit(top - 1)) << (32 - used) | third >> used;
    const bool more = count > 3 || (third & ((uint64_t{1} << used) - 1)) != 0;
    return {bits | more, 32 * (top - 2) + used, negative};
  }
};

// The sign of |a| - |b|.
SB_OUTLINE int compare_sizes(const BigFloat& a, const BigFloat& b) {
  if (a.count == 0 || b.count == 0) return (a.count != 0) - (b.count != 0);
  if (a.end() != b.end()) return a.end() > b.end() ? 1 : -1;
  for (int place = a.end() - 1; place >= a.first || place >= b.first; --place) {
    if (a.digit(place) != b.digit(place)) return a.digit(place) > b.digit(place) ? 1 : -1;
  }
  return 0;
}

SB_OUTLINE BigFloat& add(const BigFloat& a, const BigFloat& b, BigFloat& sum) {
  if (a.count == 0 || b.count == 0) return sum = a.count == 0 ? b : a;
  const bool a_leads = compare_sizes(a, b) >= 0;
  const BigFloat &large = a_leads ? a : b, &small = a_leads ? b : a;
  const int64_t direction = a.negative == b.negative ? 1 : -1;
  sum.negative = large.negative;
  sum.first = a.first < b.first ? a.first : b.first;
  sum.count = large.end() + 1 - sum.first;
  int64_t carry = 0;
  for (int i = 0; i < sum.count; ++i, carry >>= 32) {
    carry += static_cast<int64_t>(large.digit(sum.first + i)) +
             direction * static_cast<int64_t>(small.digit(sum.first + i));
    sum.digits[i] = static_cast<uint32_t>(carry);
  }
  return sum.trim();
}

SB_OUTLINE BigFloat& multiply(const BigFloat& a, const BigFloat& b, BigFloat& product) {
  product.negative = a.negative != b.negative;
  product.first = a.first + b.first;
  product.count = a.count + b.count;
  for (int j = 0; j < b.count; ++j) product.digits[j] = 0;
  for (int i = 0; i < a.count; ++i) {
    uint64_t carry = 0;
    for (int j = 0; j < b.count; ++j, carry >>= 32) {
      carry += uint64_t{a.digits[i]} * b.digits[j] + product.digits[i + j];
      product.digits[i + j] = static_cast<uint32_t>(carry);
    }
    product.digits[i + b.count] = static_cast<uint32_t>(carry);
  }
  return product.trim();
}

// Rounds to nearest even. The significand has at least two bits more than the dtype, the last of
// which may stand for all that follows it.
SB_OUTLINE double round_unpacked(Unpacked x, Dtype dtype) {
  const Format format = format_of(dtype);
  const int binade = x.exponent + bit_length(x.significand) - 1;
  const int ulp =
      (binade > format.min_exponent ? binade : format.min_exponent) + 1 - format.precision;
  const int dropped = ulp - x.exponent;
  double size = 0;
  if (binade > format.max_exponent) {
    size = infinity();
  } else if (dropped <= 64) {
    const uint64_t halves = x.significand >> (dropped - 1);
    const bool more = halves << (dropped - 1) != x.significand;
    const uint64_t steps = (halves >> 1) + ((halves & 1) && (more || (halves & 2)));
    size = static_cast<double>(steps) * power_of_two(ulp / 2) * power_of_two(ulp - ulp / 2);
    if (size >= 2 * power_of_two(format.max_exponent)) size = infinity();
  }
  return x.negative ? -size : size;
}

SB_FUNCTION double round_big(const BigFloat& x, Dtype dtype) {
  return x.count == 0 ? 0.0 : round_unpacked(x.leading(), dtype);
}

// numerator / denominator, or its square root, rounded once. The denominator is not negative, and
// under a root neither is the numerator.
//
// A double estimate, good to 2^-51, gives a guess q * 2^unit, with q of at least precision + 1
// bits. Exact comparisons then step q to the floor of the true value, and tell if anything is left.
SB_OUTLINE double round_quotient(const BigFloat& numerator, const BigFloat& denominator, bool root,
                                 Dtype dtype, BigFloat& guess, BigFloat& spare) {
  if (denominator.count == 0) return numerator.sign() * infinity();
  if (numerator.count == 0) return 0;
  const Unpacked above = numerator.leading(), below = denominator.leading();
  double estimate = static_cast<double>(above.significand) / static_cast<double>(below.significand);
  int exponent = above.exponent - below.exponent;
  if (root) {
    estimate = sqrt(exponent & 1 ? 2 * estimate : estimate);
    exponent >>= 1;
  }
  const int bits = format_of(dtype).precision + (estimate < 1 ? 2 : 1), unit = exponent - bits;
  uint64_t q = static_cast<uint64_t>(estimate * power_of_two(bits));
  const auto excess = [&](uint64_t steps) {
    guess.set(Unpacked{steps, unit, false});
    return compare_sizes(root ? multiply(multiply(guess, guess, spare), denominator, guess)
                              : multiply(guess, denominator, spare),
                         numerator);
  };
  int side = excess(q);
  while (side > 0) side = excess(--q);
  for (int next; side < 0 && (next = excess(q + 1)) <= 0; ++q) side = next;
  return round_unpacked({2 * q + (side != 0), unit - 1, numerator.negative}, dtype);
}

}  // namespace samebits
