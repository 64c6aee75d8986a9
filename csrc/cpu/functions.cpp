// Takes each value through the tiers until one decides its rounding.
#include "cpu/functions.h"

#include <algorithm>
#include <type_traits>

#include "cpu/function_table.h"
#include "cpu/tiers.h"

namespace samebits {
namespace {

constexpr int kBlock = 512, kLanes = Doubles::size;
static_assert(kBlock % kEstimateStep == 0);

// The arguments of a block's undecided results. They are copies, since the results may overwrite
// the originals.
struct Undecided {
  int count = 0;
  int positions[kBlock];
  double x[kBlock + kLanes], y[kBlock + kLanes];

  void add(int position, double first, double second) {
    positions[count] = position;
    x[count] = first;
    y[count++] = second;
  }
};

// Rounding is monotonic, so the two ends of an estimate speak for all between them. They have one
// sign, so equal values are equal bits. `count` is a multiple of kEstimateStep, of which the first
// `wanted` are not padding.
template <Dtype kDtype>
void round_estimates(const double* estimates, double error, const float* x, const float* y,
                     float* out, int count, int wanted, int offset, bool binary,
                     Undecided& undecided) {
  const auto end = [&](int i, double factor) {
    const Doubles first = Doubles::load(estimates + i) * factor;
    const Doubles second = Doubles::load(estimates + i + kLanes) * factor;
    if (kDtype == Dtype::float32) return narrow(first, second);
    return narrow(round_to(first, kDtype), round_to(second, kDtype));
  };
  for (int i = 0; i < count; i += Floats::size) {
    const Floats result = end(i, 1 - error);
    const auto differ = result != end(i, 1 + error);
    if (__builtin_expect(any(differ), false)) {
      // A unary function of NaN is NaN, as its estimate is.
      const Floats argument = Floats::load(x + i);
      unsigned lanes = lanes_of(binary ? differ : differ & (argument == argument));
      for (; lanes; lanes &= lanes - 1) {
        const int j = i + __builtin_ctz(lanes);
        if (j < wanted) undecided.add(offset + j, x[j], y[j]);
      }
    }
    result.store(out + i);
  }
}

void first_tier(const Function& function, const float* x, const float* y, float* out, int count,
                Dtype dtype, Undecided& undecided) {
  const auto round = dtype == Dtype::float32    ? round_estimates<Dtype::float32>
                     : dtype == Dtype::bfloat16 ? round_estimates<Dtype::bfloat16>
                                                : round_estimates<Dtype::float16>;
  alignas(64) double estimates[kBlock];
  const int rest = count % kEstimateStep, whole = count - rest;
  const double error = function.estimate(x, y, estimates, whole);
  round(estimates, error, x, y, out, whole, whole, 0, function.binary, undecided);
  if (rest == 0) return;
  float last_x[kEstimateStep], last_y[kEstimateStep], last_out[kEstimateStep];
  for (int i = 0; i < kEstimateStep; ++i) {
    last_x[i] = x[std::min(whole + i, count - 1)];
    last_y[i] = y[std::min(whole + i, count - 1)];
  }
  round(estimates, function.estimate(last_x, last_y, estimates, kEstimateStep), last_x, last_y,
        last_out, kEstimateStep, rest, whole, function.binary, undecided);
  std::copy_n(last_out, rest, out + whole);
}

template <class T>
void second_tier(const Function& function, T* out, Dtype dtype, Undecided& undecided) {
  const int count = undecided.count;
  std::fill_n(undecided.x + count, kLanes, undecided.x[count - 1]);
  std::fill_n(undecided.y + count, kLanes, undecided.y[count - 1]);
  undecided.count = 0;
  for (int i = 0; i < count; i += kLanes) {
    const Doubles x = Doubles::load(undecided.x + i), y = Doubles::load(undecided.y + i);
    Doubles result;
    const unsigned decided = lanes_of(rounds_alike(function.enclose(x, y), dtype, result));
    for (int lane = 0; lane < kLanes && i + lane < count; ++lane) {
      const int position = undecided.positions[i + lane];
      out[position] = static_cast<T>(result[lane]);
      if (!(decided >> lane & 1)) undecided.add(position, x[lane], y[lane]);
    }
  }
}

// Hard arguments tend to repeat, as the bound of a clamp does, so the last answer is kept.
template <class T>
void third_tier(const Function& function, T* out, Dtype dtype, const Undecided& undecided) {
  const auto repeats = [](const double* at) { return to_bits(at[0]) == to_bits(at[-1]); };
  double result = 0;
  for (int i = 0; i < undecided.count; ++i) {
    if (i == 0 || !repeats(undecided.x + i) || !repeats(undecided.y + i)) {
      result = last_resort(function.name, undecided.x[i], undecided.y[i], dtype);
    }
    out[undecided.positions[i]] = static_cast<T>(result);
  }
}

}  // namespace

template <class T>
void evaluate(int code, const T* x, const T* y, T* out, int64_t count, Dtype dtype) {
  const Function& function = function_numbered(code);
  if (!function.binary) y = x;
  const int first = function.enclose ? tiers.first.load(std::memory_order_relaxed) : 3;
  int64_t to_second = 0, to_third = 0;
  for (int64_t start = 0; start < count; start += kBlock) {
    const int size = static_cast<int>(std::min<int64_t>(kBlock, count - start));
    Undecided undecided;
    const bool estimated = std::is_same_v<T, float> && first <= 1;
    if constexpr (std::is_same_v<T, float>) {
      if (estimated)
        first_tier(function, x + start, y + start, out + start, size, dtype, undecided);
    }
    if (!estimated) {
      for (int i = 0; i < size; ++i) undecided.add(i, x[start + i], y[start + i]);
    }
    to_second += undecided.count;
    if (undecided.count > 0 && first <= 2) second_tier(function, out + start, dtype, undecided);
    to_third += undecided.count;
    third_tier(function, out + start, dtype, undecided);
  }
  tiers.outputs += count;
  if (to_second > 0) tiers.to_second += to_second;
  if (to_third > 0) tiers.to_third += to_third;
}

template void evaluate(int, const float*, const float*, float*, int64_t, Dtype);
template void evaluate(int, const double*, const double*, double*, int64_t, Dtype);

}  // namespace samebits
