// Sums of products from products of bytes: Ozaki's second scheme, with a radius.
//
// 1. Each line (a row of a, or a column of b) is scaled by a power of two, and its elements are
//    rounded to integers.
// 2. The integers are multiplied modulo each of several coprime moduli, whose residues are bytes.
// 3. The Chinese remainder theorem rebuilds the product of the integers from its residues.
// 4. What step 1 dropped, and what step 3 rounded, are the slack of that estimate.
#pragma once

#include "arithmetic/compensated.h"
#include "arithmetic/rounding.h"

namespace samebits {

constexpr int kFewestModuli = 4, kMostModuli = 20;
SB_TABLE int kModuli[kMostModuli] = {256, 255, 253, 251, 247, 241, 239, 233, 229, 227,
                                     223, 217, 211, 199, 197, 193, 191, 181, 179, 173};
constexpr int64_t kMostResidueTerms = 1 << 30;

SB_INLINE double round_to_integer(double x) { return SB_BUILTIN(rint)(x); }
SB_INLINE float round_to_integer(float x) { return SB_BUILTIN(rintf)(x); }

// M, the product of the first `count` moduli, to within a factor 1 + 60u^2.
SB_FUNCTION DoubleDouble<double> product_of_moduli(int count) {
  DoubleDouble<double> product = {1, 0};
  for (int t = 0; t < count; ++t) {
    const double modulus = kModuli[t];
    const DoubleDouble<double> high = two_product(product.hi, modulus);
    product = fast_two_sum(high.hi, high.lo + product.lo * modulus);
  }
  return product;
}

// The largest norm of a scaled line. Rounding its elements adds at most sqrt(length) / 2, and this
// norm is itself off by less than a factor 1 + 2^-22. So by Cauchy-Schwarz, a product of two lines
// of integers is below (1/2 - 2^-11) * M in size, and its residues determine it.
SB_INLINE double norm_limit(double product, int64_t length) {
  return sqrt(product / 2) * (1 - 0x1p-10) - sqrt(static_cast<double>(length)) / 2;
}

// ---- Step 1

// Whether a line whose largest element has this size can take part. Between these ends, neither
// its squares nor any word of an estimate overflow or lose to underflow what a margin would notice.
SB_INLINE bool suits_residues(double squares, double largest) {
  return is_finite(squares) && (largest == 0 || (largest >= 0x1p-300 && largest <= 0x1p300));
}

// The largest power of two that keeps the norm within the limit, and that T holds. A line of floats
// has a norm below 2^143, and the limit is above 2^14, so none is too small for a float.
template <class T>
SB_INLINE double scale_for(double squares, double limit) {
  const double scale = from_bits(to_bits(limit / sqrt(squares)) & to_bits(infinity()));
  return min(scale, sizeof(T) == 4 ? 0x1p127 : 0x1p500);
}

// A scaled line X, and its integers X' = X - D.
template <class V>
struct ScaledLine {
  V unscale;                // zero for a line of zeros
  V largest, norm;          // bound the maximum norm and the 2-norm of both X and X'
  V dropped, dropped_norm;  // bound the 1-norm and the 2-norm of D
};

// `dropped` is the sum of the |D[k]|, short by a factor of at most 1 + 2^-11. As none is above 1/2,
// the sum of their squares is at most half of it. Scaling up is exact, but scaling down may lose
// 2^-150 of each element to underflow. The floor covers that, and is far from underflow itself.
SB_INLINE ScaledLine<double> scaled_line(double scale, double squares, double largest,
                                         double dropped) {
  if (dropped > 0 || scale < 1) dropped = dropped * (1 + 0x1p-10) + 0x1p-100;
  const double dropped_norm = sqrt(dropped / 2);
  return {largest > 0 ? 1 / scale : 0, largest * scale + 0.5, sqrt(squares) * scale + dropped_norm,
          dropped, dropped_norm};
}

// X . Y - X' . Y' = D(X) . Y + X' . D(Y). Hölder's inequality bounds each in two ways: the first is
// the better where few elements lost bits, and the second where the other line has outliers.
template <class V>
SB_INLINE V dropped_from_product(const ScaledLine<V>& x, const ScaledLine<V>& y) {
  return min(x.dropped * y.largest, x.dropped_norm * y.norm) +
         min(y.dropped * x.largest, y.dropped_norm * x.norm);
}

// ---- Step 2

// An integer that is congruent to the integer x modulo `pair`, a product of two moduli, and at most
// 2^15 + 2.01 * |x| / 2^p in size, for lanes of p bits.
//
// Two roundings move the quotient q by a factor within 1 + 2.01 / 2^p, which gives that size. The
// fma is exact: either its result is an integer below 2^22, or q is above 2^p and the result is
// less than 2^19 times the last place of q, of which x is a multiple too.
template <class V>
SB_INLINE V reduce_by_pair(V x, V pair, V reciprocal) {
  return fma(-round_to_integer(x * reciprocal), pair, x);
}

// How often that takes any integer within the limit below 2^21.
template <class T>
SB_INLINE int reductions_for(double limit) {
  constexpr double kShrinkage = sizeof(T) == 4 ? 0x1p-22 : 0x1p-51;
  int count = 1;
  for (; limit * kShrinkage > 0x1.8p21; limit *= kShrinkage) ++count;
  return count;
}

// Floats between 2^23 and 2^24 are the integers, and this one has a low byte of zero.
constexpr float kByteShift = 0x1.8p23f;

// For an integer x below 2^21 in size: a float whose low byte is that of r + offset, where r is the
// residue of x in [-128, 127]. `shift` is kByteShift + offset.
//
// The rounding of the reciprocal moves x / m by less than 1 / 8m. For an odd m, that quotient is at
// least 1 / 2m from a half, so q is its nearest integer and |r| < m / 2. For 256, any q will do.
template <class V>
SB_INLINE V residue_in_low_byte(V x, V modulus, V reciprocal, V shift) {
  const V q = fma(x, reciprocal, V(kByteShift)) - V(kByteShift);
  return fma(-q, modulus, x + shift);
}

// ---- Step 3

// With i the inverse of M / m modulo m, the product over M is the sum of residue * i / m over the
// moduli, less the nearest integer. This is i / m in two words, and in three: each but the last has
// 40 bits, and the last is rounded.
struct Weight {
  double first, after_first, second, after_second;
};

SB_FUNCTION Weight weight_of(int t, int count) {
  const int modulus = kModuli[t];
  int others = 1, inverse = 1;
  for (int u = 0; u < count; ++u) others = u == t ? others : others * kModuli[u] % modulus;
  while (inverse * others % modulus != 1) ++inverse;
  const int64_t top = int64_t{inverse} << 40, next = top % modulus << 40;
  const auto rest = [&](int64_t x) { return static_cast<double>(x % modulus) / modulus; };
  return {static_cast<double>(top / modulus) * 0x1p-40, rest(top) * 0x1p-40,
          static_cast<double>(next / modulus) * 0x1p-80, rest(next) * 0x1p-80};
}

// That sum, for residues of at most 128 in size. Their sizes add up to at most 2560 < 2^12, so the
// sums with words of 40 bits are exact. The last word's terms go through at most 22 roundings, so
// it errs by less than 22 * 2560 * u < 2^-37.2 of its weights' bound, 2^-40 or 2^-80.
template <class V, bool kCareful>
struct Fraction {
  V first = V(0.0), second = V(0.0), last = V(0.0);

  SB_INLINE void add(V residue, const Weight& weight) {
    first = mul_add(residue, V(weight.first), first);
    if (kCareful) second = mul_add(residue, V(weight.second), second);
    last = mul_add(residue, V(kCareful ? weight.after_second : weight.after_first), last);
  }

  // The other words are below 2^-28, so by `norm_limit` they cannot change the nearest integer.
  SB_INLINE V centred() const { return first - ((first + V(0x1.8p52)) - V(0x1.8p52)); }
};

// ---- Step 4

// What rebuilding loses: these times M, and times the size of the result.
constexpr double kRoughFloor = 0x1p-77, kRoughLoss = 4 * kUnitRoundoff;
constexpr double kCarefulFloor = 0x1p-116, kCarefulLoss = 0x1p-99;

// An estimate in one word. The sum of the words, M and their product are each rounded once.
template <class V>
SB_INLINE Compensated<V> rebuild(const Fraction<V, false>& fraction, DoubleDouble<double> product,
                                 const ScaledLine<V>& x, const ScaledLine<V>& y) {
  const V value = (fraction.centred() + fraction.last) * V(product.hi);
  const V lost = mul_add(abs(value), V(kRoughLoss), V(product.hi * kRoughFloor));
  const V unscale = x.unscale * y.unscale;
  return {value * unscale, V(0.0), (dropped_from_product(x, y) + lost) * unscale};
}

// An estimate in two. With f the fraction, `low` is below u * |f| + 2^-68. Its rounding, the three
// that it then goes through and its product with product.lo, which is left out, are each worth u
// times that. With the other roundings and the error of M, this is below 75u^2 * |f| + 2^-118.
//
// If nothing was dropped, the true value is an integer. An estimate within 1/4 of it then rounds to
// it, and has no slack, which decides ties and zeros. Here |lo| < 2^47, so the sum that is rounded
// errs by at most 2^-7.
template <class V>
SB_INLINE Compensated<V> rebuild(const Fraction<V, true>& fraction, DoubleDouble<double> product,
                                 const ScaledLine<V>& x, const ScaledLine<V>& y) {
  const DoubleDouble<V> high = two_sum(fraction.centred(), fraction.second);
  const V low = high.lo + fraction.last;
  const DoubleDouble<V> value = two_product(high.hi, V(product.hi));
  const V lo = value.lo + mul_add(high.hi, V(product.lo), low * V(product.hi));
  const V lost = mul_add(abs(value.hi), V(kCarefulLoss), V(product.hi * kCarefulFloor));
  const V dropped = dropped_from_product(x, y), unscale = x.unscale * y.unscale;
  const auto is_exact = (dropped == V(0.0)) & (lost < V(0.25));
  const V whole = round_to_integer(value.hi), rest = round_to_integer((value.hi - whole) + lo);
  return {select(is_exact, whole, value.hi) * unscale, select(is_exact, rest, lo) * unscale,
          select(is_exact, V(0.0), dropped + lost) * unscale};
}

// ---- Choosing the count of moduli, on which no bit depends

// What values of one scale need, for results of this dtype.
SB_INLINE int usual_moduli(Dtype dtype) {
  return dtype == Dtype::float64   ? 18
         : dtype == Dtype::float32 ? 11
         : dtype == Dtype::float16 ? 8
                                   : 7;
}

// A sample has this many rows, and as many columns.
constexpr int kSampledLines = 8;

// Its line i, of `count`. Steps of the golden ratio fall in with no period of the data, and keep
// the rows from being the columns.
SB_INLINE int64_t sampled_line(int i, int64_t count) {
  const uint32_t fraction = (i + 1u) * 0x9e3779b9u;
  return static_cast<int64_t>(fraction * 0x1p-32 * static_cast<double>(count));
}

// Roughly the chance that a result of `precision` bits stays undecided, if it is about `sum`.
SB_INLINE double chance_undecided(double sum, int precision, double product,
                                  const ScaledLine<double>& x, const ScaledLine<double>& y) {
  const double dropped = dropped_from_product(x, y), unscale = x.unscale * y.unscale;
  const double lost = abs(sum) * kCarefulLoss + product * kCarefulFloor * unscale;
  if (unscale == 0 || (dropped == 0 && lost < 0.25 * unscale)) return 0;
  const double radius = dropped * unscale + lost;
  return min(3 * radius * static_cast<double>(int64_t{1} << precision) / abs(sum), 1.0);
}

}  // namespace samebits
