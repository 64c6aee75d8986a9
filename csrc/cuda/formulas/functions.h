// Takes one value of a function through the tiers. The host computes the last.
#pragma once

#include "arithmetic/functions/catalog.h"
#include "arithmetic/interleaved.h"
#include "arithmetic/long_accumulator.h"
#include "arithmetic/steps.h"
#include "cuda/thread.h"

namespace samebits {
namespace formulas {

using Function = FunctionCode;

// The values that only MPFR decides. A kernel writes down those that it lacks and goes on with a
// guess; the host answers, and runs it again until it lacks none. See mpfr_queue.py.
struct MpfrQueue {
  struct Question {
    int64_t topic, x, y;  // 256 * function + dtype, and the bits of the arguments
  };
  struct Answer {
    Question question;
    double value;
  };

  int64_t* words;  // the number of questions, `room` for them, and the answers in rising order
  int32_t room, answered;

  SB_INLINE double ask(Question asked, double guess) const {
    if (!words) trap();  // tier 2 is known to decide every value of this kernel
    Question* questions = reinterpret_cast<Question*>(words + 1);
    const Answer* answers = reinterpret_cast<const Answer*>(questions + room);
    for (int begin = 0, end = answered; begin < end;) {
      const int middle = begin + (end - begin) / 2;
      const Question known = answers[middle].question;
      const bool is_later = asked.topic != known.topic ? asked.topic > known.topic
                            : asked.x != known.x       ? asked.x > known.x
                                                       : asked.y > known.y;
      if (is_later) {
        begin = middle + 1;
      } else if (asked.topic == known.topic && asked.x == known.x && asked.y == known.y) {
        return answers[middle].value;
      } else {
        end = middle;
      }
    }
    const int64_t place = atomic_add(words, int64_t{1});
    if (place < room) questions[place] = asked;
    return guess;
  }
};

// Makes an enclosure of rsqrt(x) decide every dtype, so that no kernel has to wait for MPFR.
//
// It encloses v = 1 / sqrt(s), for the significand s of x, to 2^-95. So a rounding boundary can be
// inside only if that is within 2^-90 of a double or of the midpoint of two. For such a point m,
// the exact sign of 1 - m^2 s is that of v - m. It is not zero, since s = 1 has no radius. No other
// boundary is within 2^-55 of m, so v rounds as a point 2^-80 from m on its side does.
SB_OUTLINE Enclosure<double> settled_rsqrt(double x, Enclosure<double> root) {
  const double hi = root.ball.hi, lo = root.ball.lo;
  const double neighbour = from_bits(lo > 0 ? to_bits(hi) + 1 : to_bits(hi) - 1);
  const double offset = abs(lo) < 0x1p-60 ? 0 : 0.5 * (neighbour - hi);
  if (root.ball.radius == 0 || !(abs(lo - offset) < 0x1p-90)) return root;
  const double s = enclosure::split_even(x).significand;
  const DoubleDouble<double> square = two_product(hi, hi);
  const double parts[] = {square.hi, square.lo, 2 * hi * offset, offset * offset};
  FixedPoint<kFloatPlaces> excess;  // no term has a place below 2^-220
  excess.add(1);
#pragma unroll 1
  for (const double part : parts) excess.add_product(-part, s);
  const double side = excess.take_quotient(1, Dtype::float64);
  return {{{hi, offset + copysign(0x1p-80, side)}, 0.0}, root.exponent};
}

template <Function kFunction>
SB_INLINE Enclosure<double> unary_enclosure(double x, Enclosure<double> of_number) {
  const Enclosure<double> result = enclosure::undefined(x != x, of_number);
  if constexpr (kFunction == Function::rsqrt) return settled_rsqrt(x, result);
  return result;
}

template <Function>
struct Tiers {
  template <class V>
  SB_INLINE static Estimate<V> first(V, V) {
    return {not_a_number(), 0};
  }
  SB_INLINE static Enclosure<double> second(double, double) { return {{{0, 0}, infinity()}}; }
};

#define SB_TIERS(name, enclosed, ...)                                 \
  template <>                                                         \
  struct Tiers<Function::name> {                                      \
    template <class V>                                                \
    SB_INLINE static Estimate<V> first(V x, [[maybe_unused]] V y) {   \
      return estimate::name(__VA_ARGS__);                             \
    }                                                                 \
    template <class V>                                                \
    SB_INLINE static Enclosure<V> second(V x, [[maybe_unused]] V y) { \
      return enclosed;                                                \
    }                                                                 \
  };
#define SB_UNARY(name) SB_TIERS(name, unary_enclosure<Function::name>(x, enclosure::name(x)), x)
#define SB_BINARY(name) SB_TIERS(name, enclosure::name(x, y), x, y)
SB_UNARY_FUNCTIONS(SB_UNARY)
SB_BINARY_FUNCTIONS(SB_BINARY)
#undef SB_TIERS
#undef SB_UNARY
#undef SB_BINARY

// The two ends of an estimate speak for all between them. For 16 bits, an error below 2^-25 puts
// the true value strictly between the neighbours of the nearest float.
SB_INLINE bool round_estimate(Estimate<double> estimate, Dtype dtype, float& result) {
  if (dtype != Dtype::float32) {
    return !round_unless_tie(static_cast<float>(estimate.value), dtype, result);
  }
  result = static_cast<float>(estimate.value * (1 - estimate.error));
  return result == static_cast<float>(estimate.value * (1 + estimate.error));
}

// Rounds the enclosure of a function at x and y, or else looks its value up.
SB_OUTLINE double round_or_ask(Enclosure<double> enclosure, Function function, double x, double y,
                               Dtype dtype, MpfrQueue queue) {
  double result;
  if (rounds_alike(enclosure, dtype, result)) return result;
  const int64_t topic = 256 * static_cast<int>(function) + static_cast<int>(dtype);
  return queue.ask({topic, bit_cast<int64_t>(x), bit_cast<int64_t>(y)}, result);
}

SB_INLINE bool is_outside_domain(Function function, double x) {
  return x < domain_of(function).lowest || x > domain_of(function).highest;
}

template <Function kFunction>
SB_OUTLINE double from_second_tier(double x, double y, Dtype dtype, MpfrQueue queue) {
  if (is_outside_domain(kFunction, x)) return not_a_number();
  return round_or_ask(Tiers<kFunction>::second(x, y), kFunction, x, y, dtype, queue);
}

// One register of kCount elements as a lane type.
template <int kCount, int kRegisters>
SB_INLINE auto lanes_of(const float (*r)[kRegisters], int place) {
  if constexpr (kCount == 1) {
    return double{r[0][place]};
  } else {
    const auto first = lanes_of<kCount / 2>(r, place);
    return Interleaved<decltype(lanes_of<kCount / 2>(r, place))>(
        first, lanes_of<kCount / 2>(r + kCount / 2, place));
  }
}

// A step on the registers of kCount elements, rounded once to `dtype`. For a unary function, y is
// x. Tier 1 takes up to four elements at once: loading a coefficient costs more than using it.
template <Function kFunction, int kCount, class T, int kRegisters>
SB_INLINE void evaluate(T (*r)[kRegisters], int target, int x, int y, Dtype dtype,
                        const MpfrQueue& queue) {
  if constexpr (kCount > 4) {
    evaluate<kFunction, kCount / 2>(r, target, x, y, dtype, queue);
    evaluate<kFunction, kCount / 2>(r + kCount / 2, target, x, y, dtype, queue);
  } else if constexpr (sizeof(T) == 8) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      r[i][target] = from_second_tier<kFunction>(r[i][x], r[i][y], dtype, queue);
    }
  } else {
    const auto estimate = Tiers<kFunction>::first(lanes_of<kCount>(r, x), lanes_of<kCount>(r, y));
    double values[kCount];
    if constexpr (kCount == 1) {
      values[0] = estimate.value;
    } else {
      estimate.value.store(values);
    }
    float results[kCount];
    bool decided[kCount], all_decided = true;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      all_decided &= decided[i] = round_estimate({values[i], estimate.error}, dtype, results[i]);
    }
    if (__builtin_expect(!all_decided, false)) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (decided[i]) continue;
        results[i] =
            static_cast<float>(from_second_tier<kFunction>(r[i][x], r[i][y], dtype, queue));
      }
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) r[i][target] = results[i];
  }
}

// The same for one element and as a call, for kernels that would grow too long.
template <Function kFunction, class T>
SB_OUTLINE T evaluate_elsewhere(T x, T y, Dtype dtype, MpfrQueue queue) {
  T r[1][2] = {{x, y}};
  evaluate<kFunction, 1>(r, 0, 0, 1, dtype, queue);
  return r[0][0];
}

}  // namespace formulas
}  // namespace samebits
