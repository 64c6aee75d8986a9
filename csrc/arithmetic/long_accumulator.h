// Tier 3: sums held exactly, as integers, and their results.
#pragma once

#include "arithmetic/big_float.h"
#include "arithmetic/finish.h"

namespace samebits {

// A fixed-point number with kUnitsPlace digits on each side of the point (Kulisch). Digits are 32
// bits apart and 64 bits wide, so carries can wait. Only the digits in use are ever touched.
template <int kUnitsPlace>
class FixedPoint {
 public:
  SB_INLINE FixedPoint() {}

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

  // Makes each accumulator of a team of up to 512 hold the sum of all. It then takes no more terms.
  template <class Team>
  SB_INLINE void join(const Team& team) {
    const bool is_empty = begin_ == end_;
    const int begin = team.least(is_empty ? kDigits : begin_), end = -team.least(-end_);
    if (begin >= end) return;
    cover(begin, end);
    for (int i = begin; i < end; ++i) digits_[i] = team.total(digits_[i]);
  }

  SB_OUTLINE BigFloat& value(BigFloat& result) const {
    result.count = 0;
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
    return result.trim();
  }

  // The sum over a divisor in [1, 2^56), rounded once. It is long division in place, which spoils
  // the sum but needs none of the memory of a BigFloat.
  SB_OUTLINE double take_quotient(uint64_t divisor, Dtype dtype) {
    cover(0, kDigits);
    int64_t carry = 0;
    for (int i = 0; i < kDigits; ++i) carry = (carry + digits_[i]) >> 32;
    const bool negative = carry < 0;
    int bytes = 0;
    carry = 0;
    for (int i = 0; i < kDigits; ++i, carry >>= 32) {
      carry += negative ? -digits_[i] : digits_[i];
      if ((digits_[i] = carry & kDigitMask) != 0) bytes = 4 * (i + 1);
    }
    if (bytes == 0) return 0;
    uint64_t quotient = 0, rest = 0;
    while (quotient >> 56 == 0) {
      rest = rest << 8 | byte(--bytes);
      quotient = quotient << 8 | rest / divisor;
      rest %= divisor;
    }
    for (int i = 0; i < bytes; ++i) rest |= byte(i);
    return round_unpacked({quotient | (rest != 0), 8 * bytes - 32 * kUnitsPlace, negative}, dtype);
  }

 private:
  static constexpr int kDigits = 2 * kUnitsPlace;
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

  SB_INLINE uint64_t byte(int place) const {
    return place < 0 ? 0 : digits_[place / 4] >> 8 * (place % 4) & 0xff;
  }

  SB_OUTLINE void cover(int begin, int end) {
    if (begin_ == end_) begin_ = end_ = begin;
    while (begin_ > begin) digits_[--begin_] = 0;
    while (end_ < end) digits_[end_++] = 0;
  }

  // Leaves every digit below 2^32 in size, with its sign.
  SB_OUTLINE void carry() {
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

// Products of doubles have bits from 2^-2148 to 2^2048, and 2^63 of them stay below 2^2111.
constexpr int kDoublePlaces = 68;
// Products of floats, held as doubles, have bits from 2^-350 to 2^256, and 2^63 stay below 2^319.
constexpr int kFloatPlaces = 11;

using LongAccumulator = FixedPoint<kDoublePlaces>;

// The numbers that tier 3 works in. Rounding overwrites them all.
struct BigFloats {
  BigFloat sum, squares, x, y;
};

// The result for a sum whose finite terms add up to `work.sum`, and whose others to `unbounded`.
SB_OUTLINE double round_exactly(const Finish& finish, BigFloats& work, double unbounded,
                                double bias, int64_t divisor) {
  BigFloat &sum = work.sum, &x = work.x, &y = work.y, &z = work.squares;
  unbounded = unbounded_result(finish, unbounded != 0 ? unbounded : sum.sign(), bias);
  if (unbounded != 0) return unbounded;
  if (finish.alpha != 1) sum = multiply(x.set(finish.alpha), sum, y);
  if (finish.beta != 0) sum = add(sum, multiply(x.set(finish.beta), y.set(bias), z), x);
  if (divisor == 1 && !finish.root) return round_big(sum, finish.dtype);
  return round_quotient(sum, z.set(divisor), finish.root, finish.dtype, x, y);
}

// (n * squares - sum^2) / (n * max(0, n - correction)), or its root.
SB_OUTLINE double round_variance(const Finish& finish, BigFloats& work, int64_t n,
                                 double correction) {
  BigFloat &x = work.x, &y = work.y, &z = work.sum;
  multiply(work.sum, work.sum, x).negate();
  const BigFloat& numerator = add(multiply(y.set(n), work.squares, z), x, work.squares);
  BigFloat& freedom = add(y.set(n), z.set(-correction), x);
  if (freedom.sign() < 0) freedom.set(0.0);
  return round_quotient(numerator, multiply(y.set(n), freedom, z), finish.root, finish.dtype, x, y);
}

}  // namespace samebits
