// Two vectors that act as one lane type. Their operations alternate in the instruction stream, so
// a long chain of dependent steps, such as Horner's rule, no longer waits for each result.
#pragma once

#include <type_traits>

#include "cpu/vector.h"

namespace samebits {

template <class V>
struct Twin {
  using Lane = typename V::Lane;
  static constexpr int size = 2 * V::size;

  V first, second;

  Twin() = default;
  SB_INLINE Twin(Lane value) : first(value), second(value) {}
  SB_INLINE Twin(V first, V second) : first(first), second(second) {}
  SB_INLINE void store(Lane* to) const {
    first.store(to);
    second.store(to + V::size);
  }

  template <class Other>
  SB_INLINE static Twin<Other> of(Other first, Other second) {
    return {first, second};
  }

  SB_INLINE friend Twin operator-(Twin a) { return {-a.first, -a.second}; }
  SB_INLINE friend Twin operator<<(Twin a, int count) {
    return {a.first << count, a.second << count};
  }
  SB_INLINE friend Twin operator>>(Twin a, int count) {
    return {a.first >> count, a.second >> count};
  }

  // clang-format off
#define SB_OPERATOR(op)                                     \
  SB_INLINE friend auto operator op(Twin a, Twin b) {       \
    return of(a.first op b.first, a.second op b.second);    \
  }
  SB_OPERATOR(+) SB_OPERATOR(-) SB_OPERATOR(*) SB_OPERATOR(/) SB_OPERATOR(&) SB_OPERATOR(|)
  SB_OPERATOR(^) SB_OPERATOR(==) SB_OPERATOR(<) SB_OPERATOR(>) SB_OPERATOR(>=)
#undef SB_OPERATOR
  // clang-format on
};

#define SB_FUNCTION_OF_TWINS(name)                                             \
  template <class V, class... Rest>                                            \
  SB_INLINE auto name(Twin<V> a, Twin<Rest>... rest) {                         \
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
#undef SB_FUNCTION_OF_TWINS

template <class V>
SB_INLINE bool any(Twin<V> mask) {
  return any(mask.first | mask.second);
}

template <class V>
SB_INLINE bool all(Twin<V> mask) {
  return all(mask.first & mask.second);
}

// Doubles, or twins of them, from as many floats.
template <class V>
SB_INLINE V load_widened(const float* from) {
  if constexpr (std::is_same_v<V, Doubles>) {
    return load_doubles(from);
  } else {
    using Half = decltype(V::first);
    return {load_widened<Half>(from), load_widened<Half>(from + Half::size)};
  }
}

}  // namespace samebits
