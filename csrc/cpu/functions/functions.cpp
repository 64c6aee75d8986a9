// Takes each value through the tiers until one decides its rounding.
#include "cpu/functions/functions.h"

#include <algorithm>
#include <numeric>
#include <type_traits>

#include "arithmetic/steps.h"
#include "cpu/functions/function_table.h"
#include "cpu/parallel.h"

namespace samebits {
namespace {

constexpr int kBlock = 512, kLanes = Doubles::size;
static_assert(kBlock % kEstimateStep == 0);

// The arguments of a block's undecided results, in rising position. They are copies, since the
// results may overwrite the originals.
struct Undecided {
  int count = 0;
  int positions[kBlock];
  double x[kBlock + kLanes], y[kBlock + kLanes];

  void add(int position, double first, double second) {
    positions[count] = position;
    x[count] = first;
    y[count++] = second;
  }

  template <class T>
  void take_all(const T* first, const T* second, int size) {
    count = size;
    std::iota(positions, positions + size, 0);
    std::copy_n(first, size, x);
    std::copy_n(second, size, y);
  }
};

// Rounds a vector of estimates into `result`, and gives the lanes where that may be wrong. The
// result is NaN where the estimate is.
//
// For float32, the two ends of an estimate speak for all between them; they have one sign, so equal
// values are equal bits. For 16 bits, an error below 2^-25 puts the true value strictly between the
// neighbours of the nearest float.
template <Dtype kDtype>
SB_INLINE Floats::Mask round_estimates(const double* estimates, double error, Floats& result) {
  const Doubles first = Doubles::load(estimates), second = Doubles::load(estimates + kLanes);
  if constexpr (kDtype == Dtype::float32) {
    result = narrow(first * (1 - error), second * (1 - error));
    return result != narrow(first * (1 + error), second * (1 + error));
  }
  return round_unless_tie(narrow(first, second), kDtype, result);
}

// Tier 1 for `count` values, a multiple of kEstimateStep. They start at `position` in a block of
// `size`, and those past its end are padding.
template <Dtype kDtype>
void estimate_steps(const Function& function, const float* x, const float* y, float* out, int count,
                    int position, int size, Undecided& undecided) {
  alignas(64) double estimates[kBlock];
  const double error = function.estimate(x, y, estimates, count);
  for (int i = 0; i < count; i += Floats::size) {
    Floats result;
    const Floats::Mask is_undecided = round_estimates<kDtype>(estimates + i, error, result);
    if (__builtin_expect(any(is_undecided), false)) {
      const Floats argument = Floats::load(x + i);
      const auto defined =
          (argument >= function.domain.lowest) & (argument <= function.domain.highest);
      unsigned lanes = lanes_of(function.binary ? is_undecided : is_undecided & defined);
      for (; lanes; lanes &= lanes - 1) {
        const int j = i + __builtin_ctz(lanes);
        if (position + j < size) undecided.add(position + j, x[j], y[j]);
      }
    }
    result.store(out + i);
  }
}

void first_tier(const Function& function, const float* x, const float* y, float* out, int size,
                Dtype dtype, Undecided& undecided) {
  const auto steps = dtype == Dtype::float32    ? estimate_steps<Dtype::float32>
                     : dtype == Dtype::bfloat16 ? estimate_steps<Dtype::bfloat16>
                                                : estimate_steps<Dtype::float16>;
  const int rest = size % kEstimateStep, whole = size - rest;
  steps(function, x, y, out, whole, 0, size, undecided);
  if (rest == 0) return;
  float last_x[kEstimateStep], last_y[kEstimateStep];
  for (int i = 0; i < kEstimateStep; ++i) {
    last_x[i] = x[std::min(whole + i, size - 1)];
    last_y[i] = y[std::min(whole + i, size - 1)];
  }
  steps(function, last_x, last_y, last_x, kEstimateStep, whole, size, undecided);
  std::copy_n(last_x, rest, out + whole);
}

// Rounds an enclosure of the function into `result`, and tells where all of it rounds alike.
SB_INLINE Doubles::Mask decide(const Function& function, const Enclosure<Doubles>& enclosure,
                               Dtype dtype, Doubles& result) {
  const auto decided =
      rounds_alike(enclosure, function.rounds_twice ? Dtype::float64 : dtype, result);
  if (function.rounds_twice) result = round_to(result, dtype);
  return decided;
}

// Tier 1 for float64, a few vectors at a time, so that their enclosures stay in the cache.
void first_tier(const Function& function, Float64Tier enclose, const double* x, const double* y,
                double* out, int size, Dtype dtype, Undecided& undecided) {
  constexpr int kRun = 4 * kEstimateStep;
  const auto run = [&](const double* xs, const double* ys, double* to, int count, int position) {
    Enclosure<Doubles> enclosures[kRun / kLanes];
    enclose(xs, ys, enclosures, count);
    for (int i = 0; i < count; i += kLanes) {
      Doubles result;
      unsigned lanes = lanes_of(!decide(function, enclosures[i / kLanes], dtype, result));
      for (; __builtin_expect(lanes != 0, false); lanes &= lanes - 1) {
        const int j = i + __builtin_ctz(lanes);
        if (position + j < size) undecided.add(position + j, xs[j], ys[j]);
      }
      result.store(to + i);
    }
  };
  const int rest = size % (2 * kLanes), whole = size - rest;
  for (int i = 0; i < whole; i += kRun) run(x + i, y + i, out + i, std::min(kRun, whole - i), i);
  if (rest == 0) return;
  double last_x[2 * kLanes], last_y[2 * kLanes];
  for (int i = 0; i < 2 * kLanes; ++i) {
    last_x[i] = x[std::min(whole + i, size - 1)];
    last_y[i] = y[std::min(whole + i, size - 1)];
  }
  run(last_x, last_y, last_x, 2 * kLanes, whole);
  std::copy_n(last_x, rest, out + whole);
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
    const auto decided = decide(function, function.enclose(x, y), dtype, result);
    const int* positions = undecided.positions + i;
    const int lanes = std::min(kLanes, count - i);
    if (lanes == kLanes && positions[kLanes - 1] - positions[0] == kLanes - 1 && all(decided)) {
      store_doubles(out + positions[0], result);
      continue;
    }
    for (int lane = 0; lane < lanes; ++lane) {
      out[positions[lane]] = static_cast<T>(result[lane]);
      if (!decided[lane]) undecided.add(positions[lane], x[lane], y[lane]);
    }
  }
}

// Hard arguments repeat: the bound of a clamp, or the few doubles that rounding errors leave around
// 0 and 1, where the first terms of a series add up to a tie. So each thread keeps recent answers.
double remembered(const Function& function, double x, double y, Dtype dtype) {
  struct Answer {
    const Function* function;
    uint64_t x, y;
    Dtype dtype;
    double result;
  };
  thread_local Answer answers[512];
  constexpr uint64_t kMixer = 0x9e3779b97f4a7c15;  // 2^64 over the golden ratio
  const auto mix = [](uint64_t bits) { return (bits ^ bits >> 32) * kMixer; };
  Answer& last = answers[mix(mix(to_bits(x)) + to_bits(y)) >> 55];
  if (last.function != &function || last.x != to_bits(x) || last.y != to_bits(y) ||
      last.dtype != dtype) {
    last = {&function, to_bits(x), to_bits(y), dtype, last_resort(function.name, x, y, dtype)};
  }
  return last.result;
}

template <class T>
void third_tier(const Function& function, T* out, Dtype dtype, const Undecided& undecided) {
  for (int i = 0; i < undecided.count; ++i) {
    check_interrupt();
    const double result = remembered(function, undecided.x[i], undecided.y[i], dtype);
    out[undecided.positions[i]] = static_cast<T>(result);
  }
}

// A formula clamps the arguments of the branch that it does not take, often all to one value.
template <class T>
bool is_constant(const T* x, int64_t count) {
  return std::all_of(x, x + count, [&](T other) { return to_bits(other) == to_bits(x[0]); });
}

}  // namespace

template <class T>
void evaluate(int code, const T* x, const T* y, T* out, int64_t count, Dtype dtype, Tally& tally) {
  const Function& function = function_numbered(code);
  if (!function.binary) y = x;
  if (sizeof(T) == 8 && count >= kEstimateStep && is_constant(x, count) && is_constant(y, count)) {
    evaluate(code, x, y, out, 1, dtype, tally);
    std::fill_n(out + 1, count - 1, out[0]);
    tally.outputs += count - 1;
    return;
  }
  const int first = function.enclose ? tiers.first.load(std::memory_order_relaxed) : 3;
  for (int64_t start = 0; start < count; start += kBlock) {
    const int size = static_cast<int>(std::min<int64_t>(kBlock, count - start));
    Undecided undecided;
    if (first > 1) {
      undecided.take_all(x + start, y + start, size);
    } else if constexpr (std::is_same_v<T, float>) {
      first_tier(function, x + start, y + start, out + start, size, dtype, undecided);
    } else {
      first_tier(function, float64_tier(code), x + start, y + start, out + start, size, dtype,
                 undecided);
    }
    tally.to_second += undecided.count;
    if (undecided.count > 0 && first <= 2) second_tier(function, out + start, dtype, undecided);
    tally.to_third += undecided.count;
    third_tier(function, out + start, dtype, undecided);
  }
  tally.outputs += count;
}

template void evaluate(int, const float*, const float*, float*, int64_t, Dtype, Tally&);
template void evaluate(int, const double*, const double*, double*, int64_t, Dtype, Tally&);

}  // namespace samebits
