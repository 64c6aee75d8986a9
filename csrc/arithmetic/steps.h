// The steps of a formula that IEEE 754 makes the same everywhere, for lanes V of float or double T.
// Truth values are 1 and 0.
#pragma once

#include "arithmetic/error_free.h"
#include "arithmetic/opcodes.h"
#include "arithmetic/rounding.h"

namespace samebits {

template <class V, class Mask>
SB_INLINE V truth(Mask condition) {
  return select(condition, V(1), V(0));
}

// NaN wins, and -0 is below +0: of two equal values, only zeros differ in bits.
template <class V>
SB_INLINE V maximum(V a, V b) {
  return select(a == b, from_bits(to_bits(a) & to_bits(b)), select((a > b) | (a != a), a, b));
}

template <class V>
SB_INLINE V minimum(V a, V b) {
  return select(a == b, from_bits(to_bits(a) | to_bits(b)), select((a < b) | (a != a), a, b));
}

// Processors disagree on the sign of a NaN, so it reads as positive.
template <class V>
SB_INLINE V with_sign_of(V x, V sign) {
  return select(sign == sign, copysign(x, sign), abs(x));
}

// Ties go to even. From `integers` on, T has no fraction bits, so adding it rounds.
template <class T, class V>
SB_INLINE V nearest_integer(V x) {
  const V integers = T(sizeof(T) == 4 ? 0x1p23 : 0x1p52);
  return select(abs(x) < integers, copysign((abs(x) + integers) - integers, x), x);
}

template <class T, class V>
SB_INLINE V floor_of(V x) {
  const V nearest = nearest_integer<T>(x);
  return select(nearest > x, nearest - V(1), nearest);
}

// One of SB_PLAIN_OPCODES.
template <Opcode kOpcode, class T, class V>
SB_INLINE V apply(V x, [[maybe_unused]] V y = V(0), [[maybe_unused]] V z = V(0)) {
  if constexpr (kOpcode == Opcode::copy) return x;
  if constexpr (kOpcode == Opcode::add) return x + y;
  if constexpr (kOpcode == Opcode::subtract) return x - y;
  if constexpr (kOpcode == Opcode::multiply) return x * y;
  if constexpr (kOpcode == Opcode::divide) return x / y;
  if constexpr (kOpcode == Opcode::sqrt) return sqrt(x);
  if constexpr (kOpcode == Opcode::negate) return -x;
  if constexpr (kOpcode == Opcode::abs) return abs(x);
  if constexpr (kOpcode == Opcode::copysign) return with_sign_of(x, y);
  if constexpr (kOpcode == Opcode::minimum) return minimum(x, y);
  if constexpr (kOpcode == Opcode::maximum) return maximum(x, y);
  if constexpr (kOpcode == Opcode::less) return truth<V>(x < y);
  if constexpr (kOpcode == Opcode::less_equal) return truth<V>(x <= y);
  if constexpr (kOpcode == Opcode::equal) return truth<V>(x == y);
  if constexpr (kOpcode == Opcode::not_equal) return truth<V>(x != y);
  if constexpr (kOpcode == Opcode::where) return select(x != T(0), y, z);
  if constexpr (kOpcode == Opcode::floor) return floor_of<T>(x);
  if constexpr (kOpcode == Opcode::round) return nearest_integer<T>(x);
}

// Rounds to a 16-bit dtype whatever lies strictly between the neighbours of the float x. Every tie
// is a float, so only x can be in the way: this tells whether x is a tie, or NaN, which it keeps.
template <class F>
SB_INLINE auto round_unless_tie(F x, Dtype dtype, F& result) -> decltype(x != x) {
  if (dtype == Dtype::bfloat16) {
    result = select(x == x, from_bits((to_bits(x) + 0x8000u) & 0xffff0000u), x);
    return ((to_bits(x) & 0xffffu) == 0x8000u) | (x != x);
  }
  // As in round_to: floats next to `shift` are spaced by float16's ulp at x.
  const F size = min(F(0x1p16f), abs(x));
  const F shift = F(max(F(0x1p-14f), from_bits(to_bits(size) & 0x7f800000u))) * 0x1p13f;
  const F rounded = (size + shift) - shift;
  result = copysign(select(rounded >= 0x1p16f, F(from_bits(0x7f800000u)), rounded), x);
  return !(abs(rounded - size) < shift * 0x1p-24f);
}

// a * b + c for floats held as doubles, rounded once to a 16-bit dtype. The product is exact,
// nothing can overflow or underflow, and no rounding boundary of a shorter format is odd.
template <class V>
SB_INLINE V fma_rounded_to(V a, V b, V c, Dtype dtype) {
  return round_to(odd_sum(a * b, c), dtype);
}

}  // namespace samebits
