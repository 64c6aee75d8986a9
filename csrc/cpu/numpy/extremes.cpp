// NumPy takes whichever of two zeros, or of two NaNs, its vector instruction gives.
#include "cpu/map.h"
#include "cpu/numpy/elementwise.h"
#include "cpu/numpy/exceptions.h"

namespace samebits::numpy {
namespace {

template <class T, bool kIsMaximum, bool kSkipsNan>
struct Extreme {
  template <class V>
  SB_INLINE V operator()(V a, V b) const {
    const V tie = from_bits(kIsMaximum ? to_bits(a) & to_bits(b) : to_bits(a) | to_bits(b));
    const V chosen = select(a == b, tie, select(kIsMaximum ? a > b : a < b, a, b));
    if constexpr (kSkipsNan) return select(b == b, chosen, select(a == a, a, V(kNan<T>)));
    return select((a == a) & (b == b), chosen, V(kNan<T>));
  }
};

// Whether any element has the very bits of `value`.
template <class T>
bool holds(const T* x, int64_t step, int64_t count, T value) {
  using V = Vec<T>;
  typename V::Mask lanes = 0;
  int64_t i = 0;
  for (; step == 1 && i <= count - V::size; i += V::size) {
    lanes |= to_bits(V::load(x + i)) == to_bits(V(value));
  }
  bool found = any(lanes);
  for (; i < count; ++i) found |= to_bits(x[i * step]) == to_bits(value);
  return found;
}

template <class T, class Function>
void run(const LoopCall& call) {
  const QuietArithmetic arithmetic;
  const Function extreme;
  const auto a = reinterpret_cast<const T*>(call.operands[0]);
  const auto b = reinterpret_cast<const T*>(call.operands[1]);
  const auto out = reinterpret_cast<T*>(call.operands[2]);
  constexpr intptr_t kSize = sizeof(T);
  const int64_t count = call.sizes[0], a_step = call.steps[0] / kSize;
  const int64_t b_step = call.steps[1] / kSize, out_step = call.steps[2] / kSize;
  if (a == out && a_step == 0 && out_step == 0) {
    const T start = *a, winner = extreme(T(0), -T(0));
    call.run_stock();
    if (abs(*out) > 0) return;
    if (*out != *out) return static_cast<void>(*out = kNan<T>);
    if (to_bits(*out) == to_bits(winner)) return;
    if (to_bits(start) == to_bits(winner) || holds(b, b_step, count, winner)) *out = winner;
  } else if (count == 0 || out_step != 1 || feeds_back(call, kSize) || (a_step | b_step) != 1) {
    for (int64_t i = 0; i < count; ++i) out[i * out_step] = extreme(a[i * a_step], b[i * b_step]);
  } else if (a_step == b_step) {
    map(out, count, extreme, a, b);
  } else {
    const T fixed = a_step == 0 ? *a : *b;
    map(out, count, [=](auto x) { return extreme(x, decltype(x)(fixed)); }, a_step == 0 ? b : a);
  }
}

template <class T>
ExtremeLoop loop_named(std::string_view name) {
  if (name == "maximum") return run<T, Extreme<T, true, false>>;
  if (name == "minimum") return run<T, Extreme<T, false, false>>;
  if (name == "fmax") return run<T, Extreme<T, true, true>>;
  if (name == "fmin") return run<T, Extreme<T, false, true>>;
  return nullptr;
}

}  // namespace

ExtremeLoop extreme_loop(std::string_view name, Dtype dtype) {
  if (dtype == Dtype::float32) return loop_named<float>(name);
  return dtype == Dtype::float64 ? loop_named<double>(name) : nullptr;
}

}  // namespace samebits::numpy
