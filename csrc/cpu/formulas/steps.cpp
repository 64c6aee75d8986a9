#include "cpu/formulas/steps.h"

#include <algorithm>

#include "arithmetic/remainder.h"
#include "arithmetic/steps.h"
#include "cpu/formulas/columns.h"
#include "cpu/formulas/complex_product.h"
#include "cpu/functions/functions.h"
#include "cpu/map.h"
#include "cpu/sums/row_sums.h"
#include "cpu/vector.h"

namespace samebits {
namespace {

// As `map`. A uniform source is read from its start again and again, which leaves the first-level
// cache to the others.
template <int kSources, class T, class Function>
SB_INLINE void map_sources(T* out, int64_t count, Function function, const T* a, const T* b,
                           const T* c, unsigned uniform) {
  using V = Vec<T>;
  constexpr int64_t kStride = kBriefBytes / sizeof(T);
  const auto apply_to = [&](auto read) __attribute__((always_inline)) {
    if constexpr (kSources == 1) return function(read(a));
    if constexpr (kSources == 2) return function(read(a), read(b));
    if constexpr (kSources == 3) return function(read(a), read(b), read(c));
  };
  const auto vector_at = [&](int64_t i) __attribute__((always_inline)) {
    apply_to([i](const T* from) { return V::load(from + i); }).store(out + i);
  };
  const int64_t steps[] = {uniform & 1 ? 0 : kStride, uniform & 2 ? 0 : kStride,
                           uniform & 4 ? 0 : kStride};
  for (; count >= kStride; count -= kStride, out += kStride) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < kStride; i += V::size) vector_at(i);
    a += steps[0];
    if (kSources > 1) b += steps[1];
    if (kSources > 2) c += steps[2];
  }
  int64_t i = 0;
  for (; i + V::size <= count; i += V::size) vector_at(i);
#pragma GCC unroll 1
  for (; i < count; ++i) out[i] = apply_to([i](const T* from) { return from[i]; });
}

template <Opcode kOpcode, int kSources, class T>
SB_INLINE void map_plain(T* out, int64_t count, const T* a, const T* b, const T* c,
                         unsigned uniform = 0) {
  const auto step = [](auto... x) { return apply<kOpcode, T>(x...); };
  map_sources<kSources>(out, count, step, a, b, c, uniform);
}

template <class T, class Function, class... Source>
SB_INLINE void map_as_doubles(T* out, int64_t count, Function function, const Source*... sources) {
  int64_t i = 0;
  for (; i <= count - Doubles::size; i += Doubles::size) {
    store_doubles(out + i, function(load_doubles(sources + i)...));
  }
  for (; i < count; ++i) out[i] = static_cast<T>(function(double{sources[i]}...));
}

// Floats that round to a 16-bit dtype as the exact a * b + c does. Every boundary of that rounding
// is a float, so the nearest float is on the same side of each unless it is one itself. In bfloat16
// a boundary ends in 0x8000, and in float16 in twelve or more zeros. The rounding can wait for the
// store, as only a result has such a dtype, and no step reads a result.
void fma_for_halves(const float* a, const float* b, const float* c, float* out, int64_t count,
                    Dtype dtype) {
  const auto once = [dtype](auto x, auto y, auto z) { return fma_rounded_to(x, y, z, dtype); };
  const bool is_bfloat16 = dtype == Dtype::bfloat16;
  const Words32 low_bits = is_bfloat16 ? 0xffffu : 0xfffu, boundary = is_bfloat16 ? 0x8000u : 0u;
  int64_t i = 0;
  for (; i <= count - Floats::size; i += Floats::size) {
    const Floats x = fma(Floats::load(a + i), Floats::load(b + i), Floats::load(c + i));
    if (any((to_bits(x) & low_bits) == boundary)) {
      map_as_doubles(out + i, Floats::size, once, a + i, b + i, c + i);
    } else {
      x.store(out + i);
    }
  }
  map_as_doubles(out + i, count - i, once, a + i, b + i, c + i);
}

// C's fmod. Let |x| >= |y|, and let their quotient be below a quarter of 2^precision. Rounding it,
// and then to a whole number q, moves it by less than 1. So |x| - q |y| is below |y| in size, and a
// multiple of its last place: the fma is exact. So is adding |y| to it, if it is negative.
template <class T>
void remainders(const T* a, const T* b, T* out, int64_t count) {
  using V = Vec<T>;
  constexpr T kLargestQuotient = sizeof(T) == 4 ? 0x1p22 : 0x1p51;
  const auto one_by_one = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) out[i] = static_cast<T>(exact_remainder(a[i], b[i]));
  };
  int64_t i = 0;
  for (; i <= count - V::size; i += V::size) {
    const V x = V::load(a + i), size = abs(x), y = abs(V::load(b + i)), quotient = size / y;
    if (!all(quotient < kLargestQuotient)) {
      one_by_one(i, i + V::size);
      continue;
    }
    const V rest = fma(-nearest_integer<T>(quotient), y, size);
    select(size < y, x, copysign(select(rest < T(0), rest + y, rest), x)).store(out + i);
  }
  one_by_one(i, count);
}

// NaN wins, and a zero maximum is +0.
template <class T>
T largest(const T* values, int64_t length) {
  using V = Vec<T>;
  T result = -static_cast<T>(infinity());
  int64_t i = 0;
  if (length >= 2 * V::size) {
    V even = result, odd = result;
    typename V::Mask not_numbers = 0;
    for (; i <= length - 2 * V::size; i += 2 * V::size) {
      const V x = V::load(values + i), y = V::load(values + i + V::size);
      even = max(x, even), odd = max(y, odd);
      not_numbers |= (x != x) | (y != y);
    }
    if (any(not_numbers)) return static_cast<T>(not_a_number());
    even = max(even, odd);
    for (int lane = 0; lane < V::size; ++lane) result = std::max(result, even[lane]);
  }
  for (; i < length; ++i) {
    if (values[i] != values[i]) return values[i];
    result = std::max(result, values[i]);
  }
  return result + T(0);
}

// Tier 1 for one row of floats, without the set-up that a general sum needs. term(load) gives the
// terms from a function that reads an array; a product of two floats is exact in double.
//
// No term passes through more than `depth` additions, so with u = 2^-53 the sum errs by at most
// depth * u / (1 - depth * u) times the sum of the sizes. Forming and dividing an end rounds twice
// more. Taking 2u for each of those roundings also covers the errors of the size and the radius.
template <bool kIsSigned, class Term>
SB_INLINE bool settle_row(Term term, int64_t length, int64_t divisor, float& out) {
  constexpr int kChains = 4, kStride = kChains * Doubles::size;
  Doubles sums[kChains] = {0.0, 0.0, 0.0, 0.0}, sizes[kChains] = {0.0, 0.0, 0.0, 0.0};
  int64_t i = 0;
  for (; i <= length - kStride; i += kStride) {
#pragma GCC unroll 4
    for (int j = 0; j < kChains; ++j) {
      const Doubles x =
          term([&](const float* p) { return load_doubles(p + i + j * Doubles::size); });
      sums[j] += x;
      if (kIsSigned) sizes[j] += abs(x);
    }
  }
  const Doubles sum_lanes = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  const Doubles size_lanes = (sizes[0] + sizes[1]) + (sizes[2] + sizes[3]);
  double sum = 0, size = 0;
  for (; i < length; ++i) {
    const double x = term([&](const float* p) { return double{p[i]}; });
    sum += x, size += abs(x);
  }
  for (int lane = 0; lane < Doubles::size; ++lane) sum += sum_lanes[lane], size += size_lanes[lane];
  const auto depth = static_cast<double>(length / kStride + kStride + Doubles::size + 2);
  const double radius = (depth + 2) * 0x1p-52 * (kIsSigned ? size : sum);
  const auto count = static_cast<double>(divisor);
  double result;
  if (!rounds_alike((sum - radius) / count, (sum + radius) / count, Dtype::float32, result)) {
    return false;
  }
  out = static_cast<float>(result);
  return true;
}

template <class T>
void add_rows(const T* a, const T* b, int64_t rows, int64_t length, int64_t divisor, T* out) {
  if constexpr (sizeof(T) == 4) {
    // Shorter rows are summed several to a vector, and longer ones need a bound for blocks.
    if (length >= 32 && length <= 1 << 14 && tiers.first == 1) {
      for (int64_t row = 0; row < rows; ++row) {
        const float *x = a + row * length, *y = b ? b + row * length : nullptr;
        const auto value = [&](auto load) { return load(x); };
        const auto square = [&](auto load) { return load(x) * load(x); };
        const auto product = [&](auto load) { return load(x) * load(y); };
        const bool settled = !y       ? settle_row<true>(value, length, divisor, out[row])
                             : x == y ? settle_row<false>(square, length, divisor, out[row])
                                      : settle_row<true>(product, length, divisor, out[row]);
        if (!settled) sum_rows(x, y, 1, length, divisor, out + row);
      }
      return;
    }
  }
  sum_rows(a, b, rows, length, divisor, out);
}

}  // namespace

template <class T>
void run_horner(const T* start, const T* x, const T* coefficients, int degree, T* out,
                int64_t count) {
  using V = Vec<T>;
  constexpr int kChains = 8;  // enough to hide an fma's latency
  int64_t i = 0;
  for (; i <= count - kChains * V::size; i += kChains * V::size) {
    V totals[kChains], xs[kChains];
#pragma GCC unroll 8
    for (int j = 0; j < kChains; ++j) {
      totals[j] = V::load(start + i + j * V::size), xs[j] = V::load(x + i + j * V::size);
    }
    for (int k = 0; k < degree; ++k) {
#pragma GCC unroll 8
      for (int j = 0; j < kChains; ++j) totals[j] = fma(totals[j], xs[j], V(coefficients[k]));
    }
#pragma GCC unroll 8
    for (int j = 0; j < kChains; ++j) totals[j].store(out + i + j * V::size);
  }
  const auto rest = [&](auto total, auto at) {
    for (int k = 0; k < degree; ++k) total = fma(total, at, decltype(at)(coefficients[k]));
    return total;
  };
  map(out + i, count - i, rest, start + i, x + i);
}

// The last row comes first, so that no value of b is overwritten before it is read.
template <class T>
void run_by_rows(Opcode opcode, const T* a, const T* b, T* out, int64_t rows, int64_t length) {
  const auto run = [&](auto step) {
    for (int64_t row = rows - 1; row >= 0; --row) {
      const T y = b[row];
      map(
          out + row * length, length, [&](auto x) { return step(x, decltype(x)(y)); },
          a + row * length);
    }
  };
  if (opcode == Opcode::subtract) return run([](auto x, auto y) { return x - y; });
  if (opcode == Opcode::multiply) return run([](auto x, auto y) { return x * y; });
  run([](auto x, auto y) { return x / y; });
}

template <class T>
void run_step(const Step& step, const T* a, const T* b, const T* c, T* out, BlockShape block,
              Dtype dtype, Tally& tally) {
  const auto [rows, length, in_columns, uniform] = block;
  const auto add = in_columns ? sum_columns<T> : add_rows<T>;
  const int64_t n = step.per_row ? rows : rows * length;
  switch (step.opcode) {
#define SB_CASE(name, sources) \
  case Opcode::name: return map_plain<Opcode::name, sources>(out, n, a, b, c, uniform);
    SB_PLAIN_OPCODES(SB_CASE)
#undef SB_CASE
    case Opcode::fma:
      if (sizeof(T) == 8 || dtype == Dtype::float32) {
        return map_sources<3>(out, n, [](auto... x) { return fma(x...); }, a, b, c, uniform);
      }
      if constexpr (sizeof(T) == 4) fma_for_halves(a, b, c, out, n, dtype);
      return;
    case Opcode::narrow:
      return map_as_doubles(out, n, [dtype](auto x) { return round_to(x, dtype); }, a);
    case Opcode::fmod: return remainders(a, b, out, n);
    case Opcode::function: return evaluate(step.function, a, b, out, n, dtype, tally);
    case Opcode::row_sum: return add(a, b, rows, length, 1, out);
    case Opcode::row_mean: return add(a, b, rows, length, length, out);
    case Opcode::row_max:
      if (in_columns) return largest_of_columns(a, rows, length, out);
      for (int64_t row = 0; row < rows; ++row) out[row] = largest(a + row * length, length);
      return;
    case Opcode::expand:
      if (in_columns) {
        for (int64_t i = 0; i < length; ++i)
          map_plain<Opcode::copy, 1>(out + i * rows, rows, a, a, a);
      } else {
        for (int64_t row = 0; row < rows; ++row) std::fill_n(out + row * length, length, T(a[row]));
      }
      return;
    case Opcode::complex_product: return multiply_pairs(a, b, out, n / 2 * 2);
    case Opcode::constant:
    case Opcode::count: return;
  }
}

template void run_horner(const float*, const float*, const float*, int, float*, int64_t);
template void run_horner(const double*, const double*, const double*, int, double*, int64_t);
template void run_by_rows(Opcode, const float*, const float*, float*, int64_t, int64_t);
template void run_by_rows(Opcode, const double*, const double*, double*, int64_t, int64_t);
template void run_step(const Step&, const float*, const float*, const float*, float*, BlockShape,
                       Dtype, Tally&);
template void run_step(const Step&, const double*, const double*, const double*, double*,
                       BlockShape, Dtype, Tally&);

}  // namespace samebits
