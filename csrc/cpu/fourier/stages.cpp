#include "cpu/fourier/stages.h"

#include <utility>

#include "cpu/sums/access.h"
#include "cpu/sums/row_sums.h"

namespace samebits {
namespace {

using Z = Complex<Doubles>;

SB_INLINE Z fma(Z z, double factor, Z sum) {
  return {fma(z.re, Doubles(factor), sum.re), fma(z.im, Doubles(factor), sum.im)};
}

// The transform of 2 to 5 values, in place.
template <int kRadix>
SB_INLINE void butterfly(Z (&x)[kRadix], const Root* roots) {
  if constexpr (kRadix == 2) {
    const Z sum = x[0] + x[1];
    x[1] = x[0] - x[1], x[0] = sum;
  } else if constexpr (kRadix == 4) {
    const Z a = x[0] + x[2], b = x[1] + x[3], c = x[0] - x[2], d = (x[1] - x[3]).over_i();
    x[0] = a + b, x[1] = c + d, x[2] = a - b, x[3] = c - d;
  } else {
    constexpr int kHalf = kRadix / 2;
    Z sums[kHalf], differences[kHalf];
    for (int j = 1; j <= kHalf; ++j) {
      sums[j - 1] = x[j] + x[kRadix - j], differences[j - 1] = x[j] - x[kRadix - j];
    }
    for (int k = 1; k <= kHalf; ++k) {
      Z even = fma(sums[0], roots[k].re, x[0]), odd = differences[0] * roots[k].im;
      if constexpr (kHalf == 2) {
        even = fma(sums[1], roots[2 * k].re, even);
        odd = fma(differences[1], roots[2 * k].im, odd);
      }
      x[k] = even + odd.times_i(), x[kRadix - k] = even - odd.times_i();
    }
    x[0] = x[0] + (kHalf == 2 ? sums[0] + sums[kHalf - 1] : sums[0]);
  }
}

template <int kRadix, bool kHasTwiddles, class W>
void run_butterflies(const Stage& stage, const Complex<W>* twiddles, const Z* from, Z* to) {
  const int64_t m = stage.m, pending = stage.pending, apart = pending * m;
  Root roots[kRadix];
  for (int k = 0; k < kRadix; ++k) roots[k] = stage.roots[k];
  for (int64_t s = 0; s < pending; ++s, from += kRadix * m, to += m) {
    for (int64_t j = 0; j < m; ++j) {
      Z x[kRadix];
#pragma GCC unroll 5
      for (int k = 0; k < kRadix; ++k) x[k] = from[k * m + j];
      butterfly(x, roots);
#pragma GCC unroll 5
      for (int k = 0; k < kRadix; ++k) {
        const Z y = kHasTwiddles && k ? turned(x[k], twiddles[j * (kRadix - 1) + k - 1]) : x[k];
        to[k * apart + j] = y;
      }
    }
  }
}

// The transform of a prime number r of values, from 7 on. Each part of an output is the exact sum
// of its 2 r products with the rounded roots, rounded once.
//
// Let the magnitudes of all parts add up to `size`, in the binade of B. A part is split into a
// multiple of 2^-25 B and a low rest, and a root into a multiple of 2^-26 and a tail. The products
// of the first halves, and all their sums, are integers below 2^53 in units of 2^-51 B, so exact.
// The other products add up to at most lows + 2^-27 size in magnitude. Each goes through at most
// r + 3 roundings: of its pair, itself, r - 1 additions, the join and an end of the interval.
class ExactButterfly {
 public:
  explicit ExactButterfly(const Stage& stage) : r_(stage.radix), roots_(stage.roots.data()) {
    constexpr double kShift = 0x1.8p26;
    for (int k = 0; k < r_; ++k) {
      heads_[k] = {(roots_[k].re + kShift) - kShift, (roots_[k].im + kShift) - kShift};
      tails_[k] = roots_[k] - heads_[k];
    }
  }

  void operator()(const Z* x, int64_t step, Z* y) const {
    Doubles size = 0.0, lows = 0.0, least = infinity();
    for (int j = 0; j < r_; ++j) size += abs(x[j * step].re) + abs(x[j * step].im);
    const Doubles shift = from_bits(to_bits(size) & (uint64_t{0x7ff} << 52)) * 0x1.8p27;
    const auto split = [&](const Z& z) SB_LAMBDA {
      const Z high = {(z.re + shift) - shift, (z.im + shift) - shift}, low = z - high;
      lows += abs(low.re) + abs(low.im);
      const auto magnitude = [](Doubles part) SB_LAMBDA {
        return select(part == 0.0, Doubles(infinity()), abs(part));
      };
      least = min(least, min(magnitude(z.re), magnitude(z.im)));
      return Split{high, low};
    };
    const Split first = split(x[0]);
    Split sums[kLargestRadix / 2], differences[kLargestRadix / 2], total = first;
    for (int j = 1; 2 * j < r_; ++j) {
      const Split a = split(x[j * step]), b = split(x[(r_ - j) * step]);
      sums[j - 1] = a + b, differences[j - 1] = a - b;
      total = total + sums[j - 1];
    }
    const Doubles radius = (lows + size * 0x1p-27) * ((r_ + 6) * kUnitRoundoff);
    const unsigned out_of_range = lanes_of((size > 0x1p900) | ((size < 0x1p-900) & (size > 0.0)));
    const unsigned numbers = lanes_of(size == size);  // one NaN makes every output NaN
    const auto round = [&](int k, const Split& sum, Doubles error) SB_LAMBDA {
      const Z lower = sum.high + (sum.low - Z{error, error});
      const Z upper = sum.high + (sum.low + Z{error, error});
      y[k] = lower;
      const unsigned re = (lanes_of(lower.re != upper.re) & numbers) | out_of_range;
      const unsigned im = (lanes_of(lower.im != upper.im) & numbers) | out_of_range;
      if (re | im) settle(x, step, k, re, im, y[k]);
    };
    // Output 0 is often a tie. Its rests are multiples of a power of two above 2^-53 least, so
    // their sum is exact if it stays below `least`.
    round(0, total, select(lows + lows <= least, Doubles(0.0), radius));
    for (int k = 1; 2 * k < r_; ++k) {
      Split even = first, odd = {{0.0, 0.0}, {0.0, 0.0}};
      for (int j = 0, at = k; j < r_ / 2; ++j, at += at + k < r_ ? k : k - r_) {
        even.add(sums[j], roots_[at].re, heads_[at].re, tails_[at].re);
        odd.add(differences[j], roots_[at].im, heads_[at].im, tails_[at].im);
      }
      odd = {odd.high.times_i(), odd.low.times_i()};
      round(k, even + odd, radius);
      round(r_ - k, even - odd, radius);
    }
  }

 private:
  struct Split {
    Z high, low;

    SB_INLINE Split operator+(const Split& z) const { return {high + z.high, low + z.low}; }
    SB_INLINE Split operator-(const Split& z) const { return {high - z.high, low - z.low}; }
    SB_INLINE void add(const Split& z, Doubles root, Doubles head, Doubles tail) {
      high = {mul_add(z.high.re, head, high.re), mul_add(z.high.im, head, high.im)};
      low.re += mul_add(z.high.re, tail, z.low.re * root);
      low.im += mul_add(z.high.im, tail, z.low.im * root);
    }
  };

  __attribute__((noinline)) void settle(const Z* x, int64_t step, int k, unsigned re, unsigned im,
                                        Z& y) const {
    const auto exact = [&](int lane, bool imaginary) {
      double parts[2 * kLargestRadix], factors[2 * kLargestRadix], sum;
      for (int j = 0, at = 0; j < r_; ++j, at += at + k < r_ ? k : k - r_) {
        const Root w = imaginary ? roots_[at].swapped() : roots_[at].conj();
        parts[2 * j] = x[j * step].re[lane], parts[2 * j + 1] = x[j * step].im[lane];
        factors[2 * j] = w.re, factors[2 * j + 1] = w.im;
      }
      sum_rows(parts, factors, 1, 2 * r_, 1, &sum);
      return sum;
    };
    for_each_lane(re, [&](int lane) { y.re.raw[lane] = exact(lane, false); });
    for_each_lane(im, [&](int lane) { y.im.raw[lane] = exact(lane, true); });
  }

  const int r_;
  const Root* const roots_;
  Root heads_[kLargestRadix], tails_[kLargestRadix];
};

// Here an output without a twiddle is multiplied by 1, which shows only beside an infinity.
template <class W>
void run_exact_butterflies(const Stage& stage, const Complex<W>* twiddles, const Z* from, Z* to) {
  const ExactButterfly transform(stage);
  const int64_t r = stage.radix, m = stage.m;
  for (int64_t s = 0; s < stage.pending; ++s, from += r * m, to += m) {
    for (int64_t j = 0; j < m; ++j) {
      Z y[kLargestRadix];
      transform(from + j, m, y);
      for (int k = 0; k < r; ++k) {
        to[k * stage.pending * m + j] = k && stage.has_twiddles
                                            ? turned(y[k], twiddles[j * (r - 1) + k - 1])
                                            : turned(y[k], Root{1, 0});
      }
    }
  }
}

template <int kRadix, class W>
void run_small(const Stage& stage, const Complex<W>* twiddles, const Z* from, Z* to) {
  if (stage.has_twiddles) return run_butterflies<kRadix, true>(stage, twiddles, from, to);
  run_butterflies<kRadix, false, double>(stage, nullptr, from, to);
}

}  // namespace

template <class W>
Z* run_stages(const std::vector<Stage>& stages, const Complex<W>* twiddles, Z* x, Z* y) {
  for (const Stage& stage : stages) {
    switch (stage.radix) {
      case 2: run_small<2>(stage, twiddles, x, y); break;
      case 3: run_small<3>(stage, twiddles, x, y); break;
      case 4: run_small<4>(stage, twiddles, x, y); break;
      case 5: run_small<5>(stage, twiddles, x, y); break;
      default: run_exact_butterflies(stage, twiddles, x, y);
    }
    if (stage.has_twiddles) twiddles += stage.m * (stage.radix - 1);
    std::swap(x, y);
  }
  return x;
}

template Z* run_stages(const std::vector<Stage>&, const Root*, Z*, Z*);
template Z* run_stages(const std::vector<Stage>&, const Z*, Z*, Z*);

}  // namespace samebits
