// Two vectors or numbers that act as one lane type. Their operations alternate in the instruction
// stream, so a long chain of dependent steps, such as Horner's rule, no longer waits for each
// result.
#pragma once

#include "arithmetic/lanes.h"

namespace samebits {

template <class V, class = void>
struct LanesOf {
  using Lane = V;
  static constexpr int size = 1;
};

template <class V>
struct LanesOf<V, decltype(void(V::size))> {
  using Lane = typename V::Lane;
  static constexpr int size = V::size;
};

template <class V>
struct Interleaved {
  using Lane = typename LanesOf<V>::Lane;
  static constexpr int size = 2 * LanesOf<V>::size;

  V first, second;

  Interleaved() = default;
  SB_INLINE Interleaved(Lane value) : first(value), second(value) {}
  SB_INLINE Interleaved(V first, V second) : first(first), second(second) {}
  SB_INLINE void store(Lane* to) const {
    if constexpr (sizeof(V) == sizeof(Lane)) {
      to[0] = first, to[1] = second;
    } else {
      first.store(to);
      second.store(to + size / 2);
    }
  }

  template <class Other>
  SB_INLINE static Interleaved<Other> of(Other first, Other second) {
    return {first, second};
  }
  // C++ joins two truth values into an int.
  SB_INLINE static Interleaved<bool> of(int first, int second);

  SB_INLINE friend Interleaved operator-(Interleaved a) { return {-a.first, -a.second}; }
  SB_INLINE friend Interleaved operator!(Interleaved a) { return {!a.first, !a.second}; }
  SB_INLINE friend Interleaved operator<<(Interleaved a, int count) {
    return {a.first << count, a.second << count};
  }
  SB_INLINE friend Interleaved operator>>(Interleaved a, int count) {
    return {a.first >> count, a.second >> count};
  }

  // clang-format off
#define SB_OPERATOR(op)                                     \
  SB_INLINE friend auto operator op(Interleaved a, Interleaved b) {       \
    return of(a.first op b.first, a.second op b.second);    \
  }
  SB_OPERATOR(+) SB_OPERATOR(-) SB_OPERATOR(*) SB_OPERATOR(/) SB_OPERATOR(&) SB_OPERATOR(|)
  SB_OPERATOR(^) SB_OPERATOR(==) SB_OPERATOR(<) SB_OPERATOR(>) SB_OPERATOR(>=) SB_OPERATOR(<=)
  SB_OPERATOR(!=)
#undef SB_OPERATOR
  // clang-format on
};

template <class V>
SB_INLINE Interleaved<bool> Interleaved<V>::of(int first, int second) {
  return {first != 0, second != 0};
}

#define SB_FUNCTION_OF_TWINS(name)                                             \
  template <class V, class... Rest>                                            \
  SB_INLINE auto name(Interleaved<V> a, Interleaved<Rest>... rest) {           \
    return a.of(name(a.first, rest.first...), name(a.second, rest.second...)); \
  }
SB_FUNCTION_OF_TWINS(to_bits)
SB_FUNCTION_OF_TWINS(from_bits)
SB_FUNCTION_OF_TWINS(select)
SB_FUNCTION_OF_TWINS(min)
SB_FUNCTION_OF_TWINS(max)
SB_FUNCTION_OF_TWINS(abs)
SB_FUNCTION_OF_TWINS(copysign)
SB_FUNCTION_OF_TWINS(sqrt)
SB_FUNCTION_OF_TWINS(mul_add)
SB_FUNCTION_OF_TWINS(fma)
#undef SB_FUNCTION_OF_TWINS

template <class V>
SB_INLINE bool any(Interleaved<V> mask) {
  return any(mask.first | mask.second);
}

template <class V>
SB_INLINE bool all(Interleaved<V> mask) {
  return all(mask.first & mask.second);
}

}  // namespace samebits
