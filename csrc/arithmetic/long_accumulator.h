// Tier 3: sums held exactly, as integers, and their results.
#pragma once

#include "arithmetic/big_float.h"
#include "arithmetic/finish.h"

namespace samebits {

// A fixed-point number that spans every sum of products of finite doubles (Kulisch). Digits are 32
// bits apart and 64 bits wide, so carries can wait. Only the digits in use are ever touched.
class LongAccumulator {
 public:
  SB_INLINE LongAccumulator() {}

  SB_INLINE void add(double x) {
    const Unpacked term = unpack(x);
    add_bits(term.significand, term.exponent, term.negative);
  }

  SB_INLINE void add_product(double a, double b) {
    const Unpacked x = unpack(a), y = unpack(b);
    const uint64_t x0 = x.significand & kDigitMask, x1 = x.significand >> 32;
    const uint64_t y0 = y.significand & kDigitMask, y1 = y.significand >> 32;
    const int exponent = x.exponent + y.exponent;
    const bool negative = x.negative != y.negative;
    add_bits(x0 * y0, exponent, negative);
    add_bits(x0 * y1 + x1 * y0, exponent + 32, negative);
    add_bits(x1 * y1, exponent + 64, negative);
  }

  SB_FUNCTION BigFloat value() const {
    BigFloat result;
    if (begin_ == end_) return result;
    int64_t carry = 0;
    for (int i = begin_; i < end_; ++i) carry = (carry + digits_[i]) >> 32;
    result.negative = carry < 0;
    result.first = begin_ - kUnitsPlace;
    carry = 0;
    for (int i = begin_; i < end_; ++i, carry >>= 32) {
      carry += result.negative ? -digits_[i] : digits_[i];
      result.digits[result.count++] = static_cast<uint32_t>(carry);
    }
    result.digits[result.count++] = static_cast<uint32_t>(carry);
    result.trim();
    return result;
  }

 private:
  // Products have bits from 2^-2148 to 2^2048, and 2^63 of them stay below 2^2111.
  static constexpr int kUnitsPlace = 68, kDigits = kUnitsPlace + 68;
  static constexpr uint64_t kDigitMask = 0xffffffff;
  // An addition moves a digit by less than 2^32.
  static constexpr int kAdditionsBetweenCarries = 1 << 20;

  SB_INLINE void add_bits(uint64_t bits, int exponent, bool negative) {
    if (bits == 0) return;
    const int place = (exponent >> 5) + kUnitsPlace, shift = exponent & 31;
    if (place < begin_ || place + 3 > end_) cover(place, place + 3);
    const uint64_t high = bits >> (32 - shift);
    const int64_t sign = 1 - 2 * int64_t{negative};
    digits_[place] += sign * static_cast<int64_t>((bits << shift) & kDigitMask);
    digits_[place + 1] += sign * static_cast<int64_t>(high & kDigitMask);
    digits_[place + 2] += sign * static_cast<int64_t>(high >> 32);
    if (++additions_ == kAdditionsBetweenCarries) carry();
  }

  SB_FUNCTION void cover(int begin, int end) {
    if (begin_ == end_) begin_ = end_ = begin;
    while (begin_ > begin) digits_[--begin_] = 0;
    while (end_ < end) digits_[end_++] = 0;
  }

  // Leaves every digit below 2^32 in size, with its sign.
  SB_FUNCTION void carry() {
    constexpr int64_t kBase = int64_t{1} << 32;
    for (int i = begin_; i < end_; ++i) {
      const int64_t excess = digits_[i] / kBase;
      if (excess == 0) continue;
      cover(i, i + 2);
      digits_[i] -= excess * kBase;
      digits_[i + 1] += excess;
    }
    additions_ = 0;
  }

  int begin_ = 0, end_ = 0, additions_ = 0;
  int64_t digits_[kDigits];
};

// The result for a sum whose finite terms add up to `sum`, and whose others to `unbounded`.
SB_FUNCTION double round_exactly(const Finish& finish, BigFloat sum, double unbounded, double bias,
                                 int64_t divisor) {
  if (unbounded != 0) {
    unbounded *= finish.alpha;
  } else if (!is_finite(finish.alpha)) {
    unbounded = finish.alpha * sum.sign();
  }
  if (finish.beta != 0 && !(is_finite(finish.beta) && is_finite(bias))) {
    unbounded += finish.beta * bias;
  }
  if (unbounded != 0) return unbounded;
  if (finish.alpha != 1) sum = BigFloat(finish.alpha) * sum;
  if (finish.beta != 0) sum = sum + BigFloat(finish.beta) * BigFloat(bias);
  if (divisor == 1 && !finish.root) return round_big(sum, finish.dtype);
  return round_quotient(sum, BigFloat(divisor), finish.root, finish.dtype);
}

// (n * squares - total^2) / (n * max(0, n - correction)), or its root.
SB_FUNCTION double round_variance(const Finish& finish, const BigFloat& total,
                                  const BigFloat& squares, int64_t count, double correction) {
  const BigFloat n(count), freedom = n - BigFloat(correction);
  return round_quotient(n * squares - total * total, freedom.sign() > 0 ? n * freedom : BigFloat(),
                        finish.root, finish.dtype);
}

}  // namespace samebits
