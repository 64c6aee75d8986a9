// The distributions of docs/random.md, as functions of a lane W of words.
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
  uniform,      // in [a, b)
  normal,       // with mean a and deviation b
  exponential,  // with rate a
  cauchy,       // with median a and scale b
  bernoulli,    // 1 with probability a
  threshold,    // the number that `bernoulli` compares with a
};

namespace distributions {

SB_INLINE double smallest_positive(Dtype dtype) {
  const Format format = format_of(dtype);
  return power_of_two(format.min_exponent) * power_of_two(1 - format.precision);
}

// The greatest number of the dtype below x. The first step is between half a gap and a whole one.
SB_FUNCTION double predecessor(double x, Dtype dtype) {
  const double step =
      max(abs(x) * power_of_two(-format_of(dtype).precision), smallest_positive(dtype));
  const double below = round_to(x - step, dtype);
  return below < x ? below : round_to(x - 2 * step, dtype);
}

template <class T>
struct Uniform {
  T start, width, least, greatest;

  SB_INLINE Uniform(double low, double high, Dtype dtype)
      : start(low),
        width(min(sizeof(T) == 4 ? 0x1.fffffep127 : 0x1.fffffffffffffp1023, T(high) - start)),
        least(round_to(low, dtype)),
        greatest(max(predecessor(round_to(high, dtype), dtype), least)) {}

  template <class W>
  SB_INLINE auto operator()(W word) const {
    using F = decltype(signed_value(word));
    return F(min(max(Variates<T>::uniform(word) * width + start, F(least)), F(greatest)));
  }
};

template <class T>
struct Normal {
  T mean, deviation;

  // A pair of values, from the radius of their first word and from their second word.
  template <class W, class F>
  SB_INLINE void operator()(F radius, W word, F& x, F& y) const {
    Variates<T>::direction(word, x, y);
    x = x * radius * deviation + mean, y = y * radius * deviation + mean;
  }
};

struct Exponential {
  double rate, least;

  SB_INLINE Exponential(double rate, Dtype dtype)
      : rate(rate), least(rate == infinity() ? 0 : smallest_positive(dtype)) {}

  template <class W>
  SB_INLINE auto operator()(W word) const {
    return max(Variates<double>::exponential(word) / rate, decltype(signed_value(word))(least));
  }
};

struct Cauchy {
  double median, scale;

  template <class W>
  SB_INLINE auto operator()(W word) const {
    return Variates<double>::cauchy(word) * scale + median;
  }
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

SB_INLINE double threshold(uint32_t word) { return (word + 0.5) * 0x1p-32; }

SB_INLINE uint64_t high_product(uint64_t a, uint64_t b) {
#ifdef __CUDACC__
  return __umul64hi(a, b);
#else
  return static_cast<uint64_t>(__extension__ static_cast<unsigned __int128>(a) * b >> 64);
#endif
}

// A try fails with probability below 1/2, so the last one is never reached in practice.
SB_OUTLINE uint64_t try_again(uint64_t key, int64_t position, uint64_t span, uint64_t rejected) {
  constexpr uint64_t kTries = 128;
  for (uint64_t stream = 1;; ++stream) {
    uint64_t low = position / 2, high = stream;
    philox<1>(key, &low, &high);
    const uint64_t word = position % 2 ? high : low;
    if (word * span >= rejected || stream + 1 == kTries) return high_product(word, span);
  }
}

// low + [0, span) modulo 2^64, where a span of 0 stands for 2^64. By Lemire's method: once the
// 2^64 mod span products with the least low halves are rejected, each high half comes from equally
// many words.
struct Integers {
  uint64_t key, low, span, rejected;

  SB_INLINE Integers(uint64_t key, uint64_t low, uint64_t span)
      : key(key), low(low), span(span), rejected(span ? (0 - span) % span : 0) {}

  SB_INLINE uint64_t operator()(uint64_t word, int64_t position) const {
    if (__builtin_expect(span && word * span >= rejected, true))
      return low + high_product(word, span);
    return low + (span ? try_again(key, position, span, rejected) : word);
  }
};

}  // namespace distributions
}  // namespace samebits
