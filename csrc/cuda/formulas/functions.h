// Takes one value of a function through the tiers. The host computes the last.
#pragma once

#include "arithmetic/functions/catalog.h"
#include "arithmetic/steps.h"
#include "cuda/thread.h"

namespace samebits {
namespace formulas {

enum class Function : int32_t {
#define SB_ENUMERATOR(name) name,
  SB_FUNCTIONS(SB_ENUMERATOR)
#undef SB_ENUMERATOR
};

// The values that only MPFR decides. A kernel writes down those that it lacks and goes on with a
// guess; the host answers, and runs it again until it lacks none. See mailbox.py.
struct Mailbox {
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

template <Function>
struct Tiers {
  SB_INLINE static Estimate<double> first(double, double) { return {not_a_number(), 0}; }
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
#define SB_UNARY(name) SB_TIERS(name, enclosure::undefined(x != x, enclosure::name(x)), x)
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
                               Dtype dtype, Mailbox mailbox) {
  double result;
  if (rounds_alike(enclosure, dtype, result)) return result;
  const int64_t topic = 256 * static_cast<int>(function) + static_cast<int>(dtype);
  return mailbox.ask({topic, bit_cast<int64_t>(x), bit_cast<int64_t>(y)}, result);
}

template <Function kFunction>
SB_OUTLINE double from_second_tier(double x, double y, Dtype dtype, Mailbox mailbox) {
  return round_or_ask(Tiers<kFunction>::second(x, y), kFunction, x, y, dtype, mailbox);
}

// The function rounded once to `dtype`. For a unary one, y is x.
template <Function kFunction, class T>
SB_INLINE T evaluate(T x, T y, Dtype dtype, const Mailbox& mailbox) {
  if constexpr (sizeof(T) == 4) {
    const Estimate<double> estimate = Tiers<kFunction>::first(double{x}, double{y});
    if (float result; __builtin_expect(round_estimate(estimate, dtype, result), true))
      return result;
  }
  return static_cast<T>(from_second_tier<kFunction>(x, y, dtype, mailbox));
}

// The same as a call, for kernels that would grow too long.
template <Function kFunction, class T>
SB_OUTLINE T evaluate_elsewhere(T x, T y, Dtype dtype, Mailbox mailbox) {
  return evaluate<kFunction>(x, y, dtype, mailbox);
}

}  // namespace formulas
}  // namespace samebits
