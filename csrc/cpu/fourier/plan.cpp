#include "cpu/fourier/plan.h"

#include <algorithm>

#include "cpu/parallel.h"
#include "cpu/scratch.h"
#include "cpu/sequences/lines.h"

namespace samebits {
namespace {

constexpr int64_t kLongestInLanes = 1 << 15, kShortestSingle = 64;

// Fours, then primes in rising order. False if one of them is too large.
bool factorise(int64_t n, std::vector<int>& radices) {
  for (; n % 4 == 0; n /= 4) radices.push_back(4);
  for (int radix = 2; radix <= kLargestRadix; ++radix) {
    for (; n % radix == 0; n /= radix) radices.push_back(radix);
  }
  return n == 1;
}

// The stages that make a transform of `length`. If it `ends` the whole, its last has no twiddles.
std::vector<Stage> stages_of(const int* radices, int64_t length, bool ends,
                             const std::vector<Root>& table) {
  std::vector<Stage> stages;
  for (int64_t pending = 1; pending < length; pending *= *radices++) {
    const int64_t m = length / (pending * *radices);
    Stage stage{*radices, pending, m, m > 1 || !ends, {}};
    for (int k = 0; k < stage.radix; ++k) {
      stage.roots.push_back(table[table.size() / stage.radix * k]);
    }
    stages.push_back(std::move(stage));
  }
  return stages;
}

// Appends twiddle(k * pending, j) in the order that run_stages reads.
template <class W, class Twiddle>
void list_twiddles(const std::vector<Stage>& stages, std::vector<W>& list, Twiddle twiddle) {
  for (const Stage& stage : stages) {
    for (int64_t j = 0; stage.has_twiddles && j < stage.m; ++j) {
      for (int k = 1; k < stage.radix; ++k) list.push_back(twiddle(k * stage.pending, j));
    }
  }
}

// `count` lines of a matrix of complex doubles.
struct MatrixLines {
  Root* data;
  int64_t apart, step;
};

// Takes each line of `from` through transform(vector, x, y), and into `to`.
template <class Transform>
void transform_lines(int64_t count, int64_t length, MatrixLines from, MatrixLines to,
                     const Transform& transform) {
  constexpr int kVectors = 16 / kLanes;  // so that whole cache lines are used at once
  constexpr int64_t kBlock = 32;
  const int64_t vectors = ceil_div(count, kLanes), pitch = length + 1;
  const int64_t grain = (1 << 13) / (16 * length);
  parallel_ranges(ceil_div(vectors, kVectors), grain, [&](int64_t begin, int64_t end) {
    const Scratch<Complex<Doubles>, 16384> buffers((kVectors + 1) * pitch);
    for (int64_t first = begin * kVectors; first < end * kVectors; first += kVectors) {
      const int used = static_cast<int>(std::min<int64_t>(kVectors, vectors - first));
      Complex<Doubles>*x[kVectors] = {}, *spare = &buffers[kVectors * pitch];
      const auto in_blocks = [&](const MatrixLines& matrix, auto move) {
        int64_t starts[kVectors * kLanes];
        for (int i = 0; i < used * kLanes; ++i) {
          starts[i] = 2 * matrix.apart * std::min(first * kLanes + i, count - 1);
        }
        const Operand tensor{reinterpret_cast<char*>(matrix.data), Dtype::float64};
        for (int64_t i = 0; i < length; i += kBlock) {
          for (int v = 0; v < used; ++v) {
            move(Lines{tensor, starts + v * kLanes, 2 * matrix.step, true}, i,
                 std::min(kBlock, length - i), &x[v][i].re, 2);
          }
        }
      };
      for (int v = 0; v < used; ++v) x[v] = &buffers[v * pitch];
      in_blocks(from, [](auto... arguments) { read_lines(arguments...); });
      for (int v = 0; v < used; ++v) {
        if (transform(first + v, x[v], spare) == spare) std::swap(x[v], spare);
      }
      in_blocks(to, [](auto... arguments) { write_lines(arguments...); });
    }
  });
}

template <class V>
void swap_parts(Complex<V>* x, int64_t count) {
  for (int64_t k = 0; k < count; ++k) std::swap(x[k].re, x[k].im);
}

}  // namespace

FourierPlan::FourierPlan(int64_t n, bool is_real, const RootsOfUnity& roots)
    : n_(is_real && n % 2 == 0 ? n / 2 : n), capacity_(n_ + 1) {
  std::vector<int> radices;
  const bool has_stages = factorise(n_, radices);
  std::vector<Root> table;
  if (has_stages || n_ != n) table = roots(n);
  if (n_ != n) {
    separators_.assign(table.begin(), table.begin() + n_);
    for (int64_t k = 0; k < n_; ++k) table[k] = table[2 * k];
    table.resize(n_);
  }
  has_stages ? plan_stages(radices, table) : plan_convolution(roots);
}

void FourierPlan::plan_stages(const std::vector<int>& radices, const std::vector<Root>& table) {
  if (takes_lanes()) {
    stages_ = stages_of(radices.data(), n_, true, table);
    list_twiddles(stages_, twiddles_, [&](int64_t k, int64_t j) { return table[k * j]; });
  }
  if (!takes_single_signals()) return;
  size_t cut = 0;
  do rows_ *= radices[cut++];
  while (cut + 1 < radices.size() && rows_ * rows_ * radices[cut] <= n_);
  columns_ = n_ / rows_;
  column_stages_ = stages_of(radices.data(), rows_, false, table);
  row_stages_ = stages_of(radices.data() + cut, columns_, true, table);
  list_twiddles(row_stages_, row_twiddles_,
                [&](int64_t k, int64_t j) { return table[k * rows_ * j]; });
  column_twiddles_.reserve(ceil_div(columns_, kLanes) * (rows_ - 1));
  for (int64_t first = 0; first < columns_; first += kLanes) {
    list_twiddles(column_stages_, column_twiddles_, [&](int64_t k, int64_t j) {
      const auto root = [&](int lane) {
        return table[k * (j * columns_ + std::min(first + lane, columns_ - 1))];
      };
      return Complex<Doubles>{make_doubles([&](int lane) { return root(lane).re; }),
                              make_doubles([&](int lane) { return root(lane).im; })};
    });
  }
}

// Bluestein's method: as 2 j k = j^2 + k^2 - (k - j)^2, the transform is a convolution with the
// conjugate of the chirp exp(-pi i k^2 / n). Its length is the least 1, 3 or 5 times a power of 2.
void FourierPlan::plan_convolution(const RootsOfUnity& roots) {
  int64_t length = INT64_MAX;
  for (int64_t candidate : {1, 3, 5}) {
    while (candidate < 2 * n_ - 1) candidate *= 2;
    length = std::min(length, candidate);
  }
  convolution_ = std::make_unique<FourierPlan>(length, false, roots);
  capacity_ = length + 1;
  const std::vector<Root> table = roots(2 * n_);
  std::vector<Root> x(length, Root{0, 0}), y(length);
  for (int64_t k = 0, square = 0; k < n_; square = (square + 2 * k++ + 1) % (2 * n_)) {
    chirp_.push_back(table[square]);
    x[k] = x[(length - k) % length] = table[square].conj();
  }
  spectrum_ = std::move(convolution_->forward(x.data(), y.data()) == x.data() ? x : y);
  const auto divisor = static_cast<double>(length);
  for (Root& z : spectrum_) z = {z.re / divisor, z.im / divisor};
}

bool FourierPlan::takes_single_signals() const { return n_ >= kShortestSingle; }

bool FourierPlan::takes_lanes() const { return capacity_ - 1 <= kLongestInLanes; }

Complex<Doubles>* FourierPlan::by_stages(Complex<Doubles>* x, Complex<Doubles>* y) const {
  return run_stages(stages_, twiddles_.data(), x, y);
}

Root* FourierPlan::by_stages(Root* x, Root* y) const {
  const MatrixLines columns{x, 1, columns_};
  transform_lines(columns_, rows_, columns, columns, [&](int64_t vector, auto* a, auto* b) {
    return run_stages(column_stages_, &column_twiddles_[vector * (rows_ - 1)], a, b);
  });
  transform_lines(rows_, columns_, {x, columns_, 1}, {y, 1, rows_}, [&](int64_t, auto* a, auto* b) {
    return run_stages(row_stages_, row_twiddles_.data(), a, b);
  });
  return y;
}

template <class V>
Complex<V>* FourierPlan::forward(Complex<V>* x, Complex<V>* y) const {
  if (!convolution_) return by_stages(x, y);
  const int64_t length = convolution_->n_;
  for (int64_t k = 0; k < n_; ++k) x[k] = turned(x[k], chirp_[k]);
  std::fill(x + n_, x + length, Complex<V>{0.0, 0.0});
  if (convolution_->by_stages(x, y) == y) std::swap(x, y);
  for (int64_t k = 0; k < length; ++k) x[k] = turned(x[k], spectrum_[k]).swapped();
  x = convolution_->by_stages(x, y);
  for (int64_t k = 0; k < n_; ++k) x[k] = turned(x[k].swapped(), chirp_[k]);
  return x;
}

template <class V>
Complex<V>* FourierPlan::backward(Complex<V>* x, Complex<V>* y) const {
  swap_parts(x, n_);
  x = forward(x, y);
  swap_parts(x, n_);
  return x;
}

template <class V>
Complex<V>* FourierPlan::from_real(Complex<V>* x, Complex<V>* y) const {
  for (int64_t k = 0; !is_packed() && k < n_; ++k) x[k].im = 0.0;
  if (forward(x, y) == y) std::swap(x, y);
  if (!is_packed()) return x[0].im = 0.0, x;
  y[0] = {x[0].re + x[0].im, 0.0};
  y[n_] = {x[0].re - x[0].im, 0.0};
  for (int64_t k = 1; k < n_; ++k) {
    const Complex<V> mirror = x[n_ - k].conj();
    y[k] = ((x[k] + mirror) + turned((x[k] - mirror).over_i(), separators_[k])) * 0.5;
  }
  return y;
}

template <class V>
Complex<V>* FourierPlan::to_real(Complex<V>* x, Complex<V>* y) const {
  if (!is_packed()) {
    x[0].im = 0.0;
    for (int64_t k = 1; 2 * k < n_; ++k) x[n_ - k] = x[k].conj();
    return backward(x, y);
  }
  y[0] = {x[0].re + x[n_].re, x[0].re - x[n_].re};
  for (int64_t k = 1; k < n_; ++k) {
    const Complex<V> mirror = x[n_ - k].conj();
    y[k] = (x[k] + mirror) + turned((x[k] - mirror).times_i(), separators_[k].conj());
  }
  return backward(y, x);
}

#define SB_INSTANTIATE(name)                            \
  template Root* FourierPlan::name(Root*, Root*) const; \
  template Complex<Doubles>* FourierPlan::name(Complex<Doubles>*, Complex<Doubles>*) const;
SB_INSTANTIATE(forward)
SB_INSTANTIATE(backward)
SB_INSTANTIATE(from_real)
SB_INSTANTIATE(to_real)
#undef SB_INSTANTIATE

}  // namespace samebits
