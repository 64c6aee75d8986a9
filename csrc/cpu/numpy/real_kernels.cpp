// Each function has one enclosure, and MPFR for what that leaves undecided.
#include <algorithm>

#include "arithmetic/functions/enclosures.h"
#include "cpu/functions/functions.h"
#include "cpu/numpy/kernels.h"
#include "cpu/vector.h"

namespace samebits::numpy {
namespace {

using V = Doubles;
using enclosure::exactly;

// With |x| = a 8^k and a in [0.35, 2.83], Halley's method gives some y above 0.7. For
// r = a / y^3 - 1 the root is y (1 + r)^(1/3), which is within y r^2 / 8 of y + y r / 3 while
// |r| <= 2^-10. In terms of the step d = y r / 3, that is 9 d^2 / (8 y) < 2 d^2.
Enclosure<V> enclose_cube_root(V x, V) {
  const auto is_own_root = !((abs(x) > 0.0) & (abs(x) < infinity()));
  const Binary<V> parts = split(select(is_own_root, V(1.0), abs(x)));
  const V k = nearest_small(parts.exponent * (1. / 3));
  const V a = parts.significand * two_to(parts.exponent - 3.0 * k);
  V y = (2.0 * a + 1.0) / (a + 2.0);
  for (int i = 0; i < 2; ++i) {
    const V cube = y * y * y;
    y *= (2.0 * a + cube) / (a + 2.0 * cube);
  }
  const Ball<V> square = {two_product(y, y), 0.0};
  const Ball<V> step = (Ball<V>(a) - square * y) / (square * V(3.0));
  const V reach = abs(step.hi) + 2.0 * step.radius;
  const V remainder = select(reach <= 0x1p-20, 2.0 * reach * reach, V(infinity()));
  return exactly(is_own_root, x, Enclosure<V>{times_sign(widened(step + y, remainder), x), k});
}

// The larger argument plus log(1 + exp(gap)), with the gap between them below zero. Past a gap of
// -760, or -1096 in base 2, the second term is below 2^-1095 and only makes a zero positive. In
// base 2 equal arguments add exactly 1, which may be a tie.
template <bool kIsBinary>
Enclosure<V> enclose_log_add_exp(V x, V y) {
  const V larger = max(x, y), smaller = min(x, y);
  const auto is_far = !(smaller - larger >= (kIsBinary ? -1096.0 : -760.0));
  Ball<V> gap = choose(is_far, Ball<V>(0.0), exact_sum(smaller, -larger));
  if (kIsBinary) gap = gap * Ball<V>::constant(kLn2);
  const Ball<V> ratio = core::exp(gap).ball();
  Ball<V> rise = core::log(ratio + V(1.0), ratio, V(0.0));
  if (kIsBinary) rise = rise * Ball<V>::constant(kLog2E);
  Ball<V> sum = rise + larger;
  if (kIsBinary) sum = choose(x == y, exact_sum(x, V(1.0)), sum);
  return enclosure::undefined((x != x) | (y != y), exactly(is_far, larger + 0.0, {sum}));
}

template <Enclosure<V> (*kEnclose)(V, V), class T>
void round_enclosures(const char* name, const T* x, const T* y, T* out, int count, Dtype dtype) {
  for (int i = 0; i < count; i += V::size) {
    const int lanes = std::min(V::size, count - i);
    const auto load = [&](const T* from) {
      if (lanes == V::size) return load_doubles(from + i);
      V last = from[i];
      for (int lane = 1; lane < lanes; ++lane) last.raw[lane] = from[i + lane];
      return last;
    };
    V result;
    const auto decided = rounds_alike(kEnclose(load(x), load(y)), dtype, result);
    if (lanes == V::size && all(decided)) {
      store_doubles(out + i, result);
      continue;
    }
    for (int lane = 0, at = i; lane < lanes; ++lane, ++at) {
      out[at] =
          static_cast<T>(decided[lane] ? result[lane] : last_resort(name, x[at], y[at], dtype));
    }
  }
}

}  // namespace

template <class T>
void cube_root(int, const T* x, const T* y, T* out, int count, Dtype dtype) {
  round_enclosures<enclose_cube_root>("cbrt", x, y, out, count, dtype);
}

template <class T>
void log_add_exp(int, const T* x, const T* y, T* out, int count, Dtype dtype) {
  round_enclosures<enclose_log_add_exp<false>>("logaddexp", x, y, out, count, dtype);
}

template <class T>
void log_add_exp2(int, const T* x, const T* y, T* out, int count, Dtype dtype) {
  round_enclosures<enclose_log_add_exp<true>>("logaddexp2", x, y, out, count, dtype);
}

SB_INSTANTIATE_KERNEL(cube_root);
SB_INSTANTIATE_KERNEL(log_add_exp);
SB_INSTANTIATE_KERNEL(log_add_exp2);

}  // namespace samebits::numpy
