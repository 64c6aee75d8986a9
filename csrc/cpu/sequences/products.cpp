#include "cpu/sequences/products.h"

#include <algorithm>

#include "cpu/parallel.h"
#include "cpu/scratch.h"
#include "cpu/sequences/lines.h"
#include "cpu/sums/axes.h"
#include "cpu/tiers.h"

namespace samebits {
namespace {

constexpr int kMostLines = 16;  // fill a cache line, and hide the latency of a product
constexpr int64_t kBlock = 64, kElementsPerTask = 1 << 14;

// Some lines along one dimension of up to three tensors of one shape, which are known by position.
struct Bundle {
  const View* const* views;
  int dim, count;
  int64_t starts[3][kMostLines];

  Lines lines(int tensor, int first, bool paired = false) const {
    const View& view = *views[tensor];
    return {{view.data, view.dtype}, starts[tensor] + first, view.strides[dim], paired};
  }
};

Axes starts_of_lines(const View* const (&views)[3], int dim) {
  Axes axes;
  for (int d = views[0]->ndim - 1; d >= 0; --d) {
    if (d == dim) continue;
    axes.add_outer(
        {views[0]->sizes[d], {{views[0]->strides[d], views[1]->strides[d], views[2]->strides[d]}}});
  }
  axes.arrange([](const Axis& axis) { return axis.step[0]; });
  return axes;
}

// Calls visit(V{}, bundle) for all lines. V is Doubles, or double for a bundle of one line.
template <class Visit>
void for_each_bundle(const View* const (&views)[3], int dim, const Visit& visit) {
  const Axes axes = starts_of_lines(views, dim);
  const int64_t count = axes.size(), width = 2 * count <= kLanes ? 1 : kMostLines;
  const int64_t grain = kElementsPerTask / (width * views[0]->sizes[dim]);
  parallel_ranges(ceil_div(count, width), grain, [&](int64_t begin, int64_t end) {
    Cursor cursor(axes, begin * width);
    for (int64_t first = begin * width; first < end * width; first += width) {
      Bundle bundle{views, dim, static_cast<int>(std::min(width, count - first)), {}};
      list_starts(axes, cursor, bundle.count, width, bundle.starts);
      width == 1 ? visit(0.0, bundle) : visit(Doubles(0.0), bundle);
    }
  });
}

// a b + c d, as in ops/complex/parts.py: the rounding errors of both products are added back.
template <class V>
SB_INLINE V sum_of_products(V a, V b, V c, V d) {
  const V first = a * b, second = c * d, total = first + second;
  const V error = fma(a, b, -first) + fma(c, d, -second);
  return select((abs(error) < V(infinity())) & (error != V(0.0)), total + error, total);
}

// Takes the products on through entries 1 to `count` of each line. Entry 0 has the one so far, and
// gets the last.
template <bool kKeepsAll, class V, int kVectors, int kLength, int kParts>
void multiply_block(V (&values)[kVectors][kLength][kParts], int64_t count) {
  V re[kVectors], im[kVectors];
  for (int v = 0; v < kVectors; ++v) re[v] = values[v][0][0], im[v] = values[v][0][kParts - 1];
  for (int64_t i = 1; i <= count; ++i) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      V* x = values[v][i];
      if constexpr (kParts == 1) {
        re[v] *= x[0];
      } else {
        const V a = re[v], b = im[v];
        re[v] = sum_of_products(a, x[0], -b, x[1]), im[v] = sum_of_products(a, x[1], b, x[0]);
        if (kKeepsAll) x[1] = im[v];
      }
      if (kKeepsAll) x[0] = re[v];
    }
  }
  for (int v = 0; v < kVectors; ++v) values[v][0][kParts - 1] = im[v], values[v][0][0] = re[v];
}

// A zero times many factors: NaN if any is not finite, and else a zero with the product of all
// signs. Their order does not matter, so vectors can take them.
double times_zero(double zero, const double* factors, int64_t count) {
  constexpr int kChains = 4;
  Doubles parts[kChains] = {0.0, 0.0, 0.0, 0.0};
  int64_t i = 0;
  for (; i + kChains * kLanes <= count; i += kChains * kLanes) {
    for (int k = 0; k < kChains; ++k) parts[k] *= Doubles::load(factors + i + k * kLanes);
  }
  for (; i < count; ++i) zero *= factors[i];
  const Doubles lanes = (parts[0] * parts[1]) * (parts[2] * parts[3]);
  for (int lane = 0; lane < kLanes; ++lane) zero *= lanes[lane];
  return zero;
}

// Tensor 0 has the factors, and tensor 1 takes the products.
template <class V, int kParts>
void multiply(const Bundle& bundle) {
  constexpr int kWidth = kLinesIn<V>, kVectors = kWidth == 1 ? 1 : kMostLines / kWidth;
  constexpr int64_t kLength = kBlock * (kWidth == 1 ? 16 : 1);
  const int64_t length = bundle.views[0]->sizes[bundle.dim];
  const bool keeps_all = bundle.views[1]->sizes[bundle.dim] > 1;
  V values[kVectors][kLength + 1][kParts];
  const auto write = [&](int64_t first, int64_t count, int entry) {
    for (int v = 0; v * kWidth < bundle.count; ++v) {
      write_lines(bundle.lines(1, v * kWidth, kParts == 2), first, count, values[v][entry], kParts);
    }
  };
  for (int64_t first = 0; first < length; first += kLength) {
    const int64_t count = std::min(kLength, length - first);
    const int entry = first > 0;  // the first factor is the first product
    for (int v = 0; v < kVectors; ++v) {
      read_lines(bundle.lines(0, v * kWidth, kParts == 2), first, count, values[v][entry], kParts);
    }
    if constexpr (kWidth == 1 && kParts == 1) {
      if (double& product = values[0][0][0]; !keeps_all && product == 0) {
        product = times_zero(product, values[0][1], count + entry - 1);
        continue;
      }
    }
    if (!keeps_all) {
      multiply_block<false>(values, count + entry - 1);
      continue;
    }
    if (first == 0) write(0, 1, 0);
    multiply_block<true>(values, count + entry - 1);
    write(first + 1 - entry, count + entry - 1, 1);
  }
  if (!keeps_all) write(0, 1, 0);
}

// For real lines that lie side by side: many advance together, so that memory is read in order.
void multiply_across(const View& x, const View& out, int dim, const Axes& axes) {
  constexpr int64_t kWidest = 1024;
  const int64_t length = x.sizes[dim];
  const bool keeps_all = out.sizes[dim] > 1;
  const auto multiply_run = [&](const Offsets& at, int64_t count) {
    double products[kWidest];
    std::fill_n(products, count, 1.0);
    for (int64_t i = 0; i < length; ++i) {
      with_stored(x.dtype, [&](auto stored) {
        const auto* row = reinterpret_cast<decltype(stored)*>(x.data) + at[0] + i * x.strides[dim];
        int64_t j = 0;
        for (; j + kLanes <= count; j += kLanes) {
          (Doubles::load(products + j) * load_doubles(row + j)).store(products + j);
        }
        for (; j < count; ++j) products[j] *= value_of(row[j]);
      });
      if (!keeps_all && i + 1 < length) continue;
      const int64_t start = at[1] + (keeps_all ? i * out.strides[dim] : 0);
      write_lines({{out.data, out.dtype}, &start, axes[0].step[1]}, 0, count, products, 1);
    }
  };
  const int64_t grain = std::max<int64_t>(kElementsPerTask / length, 64);
  parallel_ranges(axes.size(), grain, [&](int64_t begin, int64_t end) {
    for_each_run(axes, begin, end, kWidest, multiply_run);
  });
}

// Tier 1 for the last product of one long contiguous line of floats, whose definition waits for
// each multiplication in turn. It tells whether it has decided the result.
//
// A block's 128 factors lie between 1/8 and 8 in size, and the product so
// far between 2^-600 and 2^600. So no partial product leaves the normal range, in either order.
// Then each order has fewer than n roundings that count, and for n u < 2^-20 the two differ by less
// than 2.01 n u. Forming an end rounds twice more.
bool settle_long_product(const float* x, int64_t n, const Operand& out, int64_t at) {
  constexpr int kChains = 8, kFactors = 128;
  constexpr float kLargest = 8;
  double product = 1;
  int64_t i = 0;
  for (; i + kFactors <= n; i += kFactors) {
    Floats low = 1.0f, high = 1.0f;
    for (int k = 0; k < kFactors; k += Floats::size) {
      const Floats size = abs(Floats::load(x + i + k));
      low = min(size, low), high = max(size, high);
    }
    if (any((low < 1 / kLargest) | (high > kLargest))) return false;
    Doubles parts[kChains];
    for (int k = 0; k < kFactors / kLanes; ++k) {
      const Doubles factors = load_doubles(x + i + k * kLanes);
      parts[k % kChains] = k < kChains ? factors : parts[k % kChains] * factors;
    }
    for (int apart = kChains / 2; apart > 0; apart /= 2) {
      for (int k = 0; k < apart; ++k) parts[k] *= parts[k + apart];
    }
    double block = parts[0][0];
    for (int lane = 1; lane < kLanes; ++lane) block *= parts[0][lane];
    product *= block;
    if (!(abs(product) >= 0x1p-600 && abs(product) <= 0x1p600)) return false;  // NaN too
  }
  for (; i < n; ++i) {
    if (!(abs(x[i]) >= 1 / kLargest && abs(x[i]) <= kLargest)) return false;
    product *= x[i];
  }
  const double margin = 2.25 * static_cast<double>(n) * kUnitRoundoff;
  double result;
  if (!rounds_alike(product * (1 - margin), product * (1 + margin), out.dtype, result))
    return false;
  out.set(at, result);
  return true;
}

// s[i] = terms[i] + factors[i] * s[i + 1] by aligned pairs, in place, for the entries that lie
// `apart`. A missing partner is a term of 0 with a factor of 1.
template <class V>
void horner(V* terms, V* factors, int64_t length, int64_t apart) {
  if (apart >= length) return;
  int64_t i = 0;
  for (; i + apart < length; i += 2 * apart) {
    terms[i] += factors[i] * terms[i + apart];
    factors[i] *= factors[i + apart];
  }
  if (i < length) terms[i] += factors[i] * V(0.0);
  horner(terms, factors, length, 2 * apart);
  for (i = apart; i + apart < length; i += 2 * apart) terms[i] += factors[i] * terms[i + apart];
  if (i < length) terms[i] += factors[i] * V(0.0);
}

// Tensor 0 has the factors, tensor 1 the products' gradients, and tensor 2 takes the result.
template <class V>
void differentiate(const Bundle& bundle) {
  const int64_t length = bundle.views[0]->sizes[bundle.dim];
  const Scratch<V, 16384> buffer(2 * length + 1);
  V *terms = buffer.data(), *factors = terms + length + 1;
  for (int first = 0; first < bundle.count; first += kLinesIn<V>) {
    read_lines(bundle.lines(1, first), 0, length, terms, 1);
    read_lines(bundle.lines(0, first), 1, length - 1, factors, 1);
    factors[length - 1] = 1.0;
    horner(terms, factors, length, 1);
    read_lines(bundle.lines(0, first), 0, length, factors, 1);
    V before = 1.0;
    for (int64_t i = 0; i < length; before *= factors[i++]) terms[i] *= before;
    write_lines(bundle.lines(2, first), 0, length, terms, 1);
  }
}

}  // namespace

void running_product(const View& x, const View& out, int dim, bool is_complex) {
  const Axes axes = starts_of_lines({&x, &out, &out}, dim);
  if (!is_complex && axes[0].step[0] == 1 && axes[0].size >= 2 * kMostLines) {
    return multiply_across(x, out, dim, axes);
  }
  for_each_bundle({&x, &out, &out}, dim, [&](auto lanes, const Bundle& bundle) {
    using V = decltype(lanes);
    const int64_t length = x.sizes[dim];
    if (kLinesIn<V> == 1 && !is_complex && out.sizes[dim] == 1 && x.dtype == Dtype::float32 &&
        out.dtype != Dtype::float64 && x.strides[dim] == 1 && length >= 256 && length <= 1 << 26 &&
        tiers.first == 1 &&
        settle_long_product(reinterpret_cast<const float*>(x.data) + bundle.starts[0][0], length,
                            {out.data, out.dtype}, bundle.starts[1][0])) {
      return;
    }
    is_complex ? multiply<V, 2>(bundle) : multiply<V, 1>(bundle);
  });
}

void running_product_gradient(const View& grad, const View& x, const View& out, int dim) {
  for_each_bundle({&x, &grad, &out}, dim,
                  [](auto lanes, const Bundle& bundle) { differentiate<decltype(lanes)>(bundle); });
}

}  // namespace samebits
