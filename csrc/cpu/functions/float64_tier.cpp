// Tier 1 for float64 arguments: see table_cores.h.
#include "cpu/sums/transpose.h"

// Inlining a whole formula keeps its balls in registers, and drops the low parts that are zero.
#pragma push_macro("SB_FUNCTION")
#undef SB_FUNCTION
#define SB_FUNCTION SB_INLINE
#include "cpu/functions/table_cores.h"
// The cores are replaced before any formula uses them.
#include "arithmetic/functions/catalog.h"
#pragma pop_macro("SB_FUNCTION")

#include "cpu/functions/bessel.h"
#include "cpu/functions/function_table.h"

namespace samebits {

namespace {

// The formulas of tier 2, but for those that follow.
namespace quick {
using namespace enclosure;

// The table's tail is close enough for all but tiny arguments.
SB_INLINE Enclosure<Quick> erf(Quick x) {
  const Ball<Quick> tail = core::tabled_gaussian_tail(Ball<Quick>(min(abs(x), Quick(7.0))));
  return exactly(x == 0.0, x, Enclosure<Quick>{times_sign(Ball<Quick>(1.0) - tail, x)});
}

SB_OUTLINE Enclosure<Quick> any_power(Quick x, Quick y) { return enclosure::pow(x, y); }

// A small whole exponent that all lanes share needs only products. The high part of a power of
// zero would lose its sign.
SB_INLINE Enclosure<Quick> pow(Quick x, Quick y) {
  const double exponent = y.first[0], size = abs(exponent);
  if (!(size >= 2 && size <= 32 && is_integer(size) && all(y == exponent))) return any_power(x, y);
  const int n = static_cast<int>(size);
  Ball<Quick> power = {two_product(x, x), kRadiusFloor};
  for (int bit = 30 - __builtin_clz(n); bit >= 0; --bit) {
    if (n >> bit & 1) power = power * x;
    if (bit > 0) power = power * power;
  }
  if (exponent < 0) return {Ball<Quick>(1.0) / power};
  return exactly(x == 0.0, n & 1 ? x : abs(x), Enclosure<Quick>{power});
}

}  // namespace quick

SB_INLINE Quick load(const double* from) {
  return {Doubles::load(from), Doubles::load(from + Doubles::size)};
}

SB_INLINE void store(Enclosure<Quick> both, Enclosure<Doubles>* to) {
  const Ball<Quick> ball = both.ball;
  to[0] = {{{ball.hi.first, ball.lo.first}, ball.radius.first}, both.exponent.first};
  to[1] = {{{ball.hi.second, ball.lo.second}, ball.radius.second}, both.exponent.second};
}

#define SB_TIER(name, ...)                                                                   \
  void name##_tier(const double* xs, const double* ys, Enclosure<Doubles>* out, int count) { \
    for (int i = 0; i < count; i += Quick::size, out += 2) {                                 \
      [[maybe_unused]] const Quick x = load(xs + i), y = load(ys + i);                       \
      store(__VA_ARGS__, out);                                                               \
    }                                                                                        \
  }
#define SB_UNARY(name) SB_TIER(name, enclosure::undefined(x != x, quick::name(x)))
#define SB_BINARY(name) SB_TIER(name, quick::name(x, y))
SB_UNARY_FUNCTIONS(SB_UNARY)
SB_BINARY_FUNCTIONS(SB_BINARY)
SB_BESSEL_FUNCTIONS(SB_UNARY)

}  // namespace

Float64Tier float64_tier(int code) {
  switch (static_cast<FunctionCode>(code)) {
#define SB_CASE(name) \
  case FunctionCode::name: return name##_tier;
    SB_UNARY_FUNCTIONS(SB_CASE)
    SB_BINARY_FUNCTIONS(SB_CASE)
    SB_BESSEL_FUNCTIONS(SB_CASE)
    default: return nullptr;
  }
}

}  // namespace samebits
