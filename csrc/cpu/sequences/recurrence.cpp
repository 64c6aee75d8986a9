#include "cpu/sequences/recurrence.h"

#include <algorithm>

#include "arithmetic/functions/names.h"
#include "arithmetic/steps.h"
#include "cpu/functions/functions.h"
#include "cpu/map.h"
#include "cpu/parallel.h"
#include "cpu/scratch.h"
#include "cpu/sums/sums.h"

namespace samebits {
namespace {

constexpr auto kSum = [](auto x, auto y) { return x + y; };
constexpr auto kProduct = [](auto x, auto y) { return x * y; };
constexpr auto kFused = [](auto x, auto y, auto z) { return fma(x, y, z); };
// The gradient before an activation with the value y, if that after it is grad * factor.
constexpr auto kThroughSigmoid = [](auto grad, auto factor, auto y) {
  return grad * factor * fma(-y, y, y);
};
constexpr auto kThroughTanh = [](auto grad, auto factor, auto y) {
  return grad * factor * fma(-y, y, decltype(y)(1));
};

template <class T>
void activate(FunctionCode function, const T* x, T* out, int64_t count) {
  parallel_ranges(count, 1 << 12, [&](int64_t begin, int64_t end) {
    Tally tally;
    evaluate<T>(static_cast<int>(function), x + begin, nullptr, out + begin, end - begin,
                kDtypeOf<T>, tally);
  });
}

template <class T>
void round_state(T* x, int64_t count, Dtype dtype) {
  if (dtype == kDtypeOf<T>) return;
  for (int64_t i = 0; i < count; ++i) x[i] = static_cast<T>(round_to<double>(x[i], dtype));
}

template <class T>
struct Matrix {
  const T* data;
  int64_t rows, columns, row_step = columns, column_step = 1;

  Matrix t() const { return {data, columns, rows, column_step, row_step}; }
};

// a @ b + bias, exactly and rounded once. The rows of the bias lie `bias_step` apart.
template <class T>
void multiply(T* out, Matrix<T> a, Matrix<T> b, const T* bias = nullptr, int64_t bias_step = 0) {
  const auto operand = [](const T* data) {
    return Operand{reinterpret_cast<char*>(const_cast<T*>(data)), kDtypeOf<T>};
  };
  Sums sums;
  sums.term = Term::product;
  sums.operands[kA] = operand(a.data), sums.operands[kB] = operand(b.data);
  sums.operands[kOut] = operand(out), sums.operands[kBias] = operand(bias);
  sums.finish.dtype = kDtypeOf<T>, sums.finish.beta = bias ? 1 : 0;
  Axes outputs, terms;
  outputs.add_outer({b.columns, {{0, b.column_step, 0, 1, bias ? 1 : 0}}});
  outputs.add_outer({a.rows, {{a.row_step, 0, 0, b.columns, bias_step}}});
  terms.add_outer({a.columns, {{a.column_step, b.row_step}}});
  contract(sums, outputs, terms);
}

// Adds one step's rounded share of a parameter's gradient, a.t() @ b.
template <class T>
void add_share(T* total, Matrix<T> a, Matrix<T> b, T* share) {
  if (a.rows == 1) {  // an exact sum of one term, whose zero is +0
    for (int64_t i = 0; i < a.columns; ++i, total += b.columns) {
      const T factor = a.data[i];
      const auto add = [factor](auto sum, auto y) {
        return sum + fma(decltype(y)(factor), y, decltype(y)(0));
      };
      map(total, b.columns, add, total, b.data);
    }
    return;
  }
  multiply(share, a.t(), b);
  map(total, a.columns * b.columns, kSum, total, share);
}

// Between rows that hold the gates side by side, and a plane of n rows for each gate.
template <class T>
void to_planes(T* planes, const T* rows, int64_t n, const Recurrence& layer) {
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t gate = 0; gate < layer.gates(); ++gate, rows += layer.hidden) {
      std::copy_n(rows, layer.hidden, planes + (gate * n + i) * layer.hidden);
    }
  }
}
template <class T>
void to_rows(T* rows, const T* planes, int64_t n, const Recurrence& layer) {
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t gate = 0; gate < layer.gates(); ++gate, rows += layer.hidden) {
      std::copy_n(planes + (gate * n + i) * layer.hidden, layer.hidden, rows);
    }
  }
}

// Calls visit(step, first row), from the first step or from the last.
template <class Visit>
void for_each_step(const std::vector<int64_t>& sizes, bool from_last, const Visit& visit) {
  int64_t row = 0;
  for (size_t t = 0; from_last && t < sizes.size(); ++t) row += sizes[t];
  for (size_t i = 0; i < sizes.size(); ++i) {
    check_interrupt();
    const size_t t = from_last ? sizes.size() - 1 - i : i;
    if (from_last) row -= sizes[t];
    visit(t, row);
    if (!from_last) row += sizes[t];
  }
}

}  // namespace

template <class T>
void run_recurrence(const Recurrence& layer, const Parameters<T>& parameters, const T* input_gates,
                    T* h, T* c, T* outputs, T* kept) {
  const int64_t hidden = layer.hidden, width = layer.width, all = layer.gates() * hidden;
  const int64_t batch = layer.sizes[0];
  const Matrix<T> weight = Matrix<T>{parameters.hidden, all, width}.t();
  const Scratch<T, 4096> work(batch * (2 * all + (kept ? 0 : layer.kept_width())));
  T *a = work.data(), *b = a + batch * all;
  for_each_step(layer.sizes, layer.reverse, [&](size_t t, int64_t row) {
    const int64_t n = layer.sizes[t], count = n * hidden;
    const T* given = input_gates + row * all;
    T* planes = kept ? kept + row * layer.kept_width() : b + batch * all;
    if (kept) std::copy_n(h, n * width, planes + n * (layer.kept_width() - width));
    if (layer.cell == Cell::gru) {
      T *reset = planes, *update = reset + count, *fresh = update + count;
      T *hidden_new = fresh + count, *difference = hidden_new + count;
      multiply(a, {h, n, width}, weight, parameters.bias);
      to_planes(b, a, n, layer);
      to_planes(planes, given, n, layer);
      map(reset, 2 * count, kSum, reset, b);
      activate(FunctionCode::sigmoid, reset, reset, 2 * count);
      std::copy_n(b + 2 * count, count, hidden_new);
      map(fresh, count, kFused, reset, hidden_new, fresh);
      activate(FunctionCode::tanh, fresh, fresh, count);
      map(difference, count, [](auto x, auto y) { return x - y; }, h, fresh);
      map(h, count, kFused, update, difference, fresh);
    } else if (layer.cell == Cell::lstm) {
      T *i = planes, *f = i + count, *g = f + count, *o = g + count;
      T *old_c = o + count, *tanh_c = old_c + count;
      multiply(a, {h, n, width}, weight, given, all);
      to_planes(planes, a, n, layer);
      activate(FunctionCode::sigmoid, i, i, 2 * count);
      activate(FunctionCode::tanh, g, g, count);
      activate(FunctionCode::sigmoid, o, o, count);
      std::copy_n(c, count, old_c);
      map(c, count, [](auto w, auto x, auto y, auto z) { return fma(w, x, y * z); }, f, c, i, g);
      activate(FunctionCode::tanh, c, tanh_c, count);
      round_state(c, count, layer.state_dtype);
      map(parameters.projection ? a : h, count, kProduct, o, tanh_c);
      if (parameters.projection) {
        multiply(h, {a, n, hidden}, Matrix<T>{parameters.projection, width, hidden}.t());
      }
    } else {
      multiply(planes, {h, n, width}, weight, given, all);
      if (layer.cell == Cell::tanh) {
        activate(FunctionCode::tanh, planes, planes, count);
      } else {
        map(planes, count, [](auto x) { return maximum(x, decltype(x)(0)); }, planes);
      }
      std::copy_n(planes, count, h);
    }
    round_state(h, n * width, layer.state_dtype);
    std::copy_n(h, n * width, outputs + row * width);
  });
}

template <class T>
void differentiate_recurrence(const Recurrence& layer, const Parameters<T>& parameters,
                              const T* kept, const T* d_outputs, T* dh, T* dc, T* d_input_gates,
                              const Parameters<T>& gradients) {
  const int64_t hidden = layer.hidden, width = layer.width, all = layer.gates() * hidden;
  const int64_t batch = layer.sizes[0];
  const Scratch<T> work(batch * (2 * all + 1)), share(all * std::max<int64_t>(width, 1));
  T *planes = work.data(), *a = planes + batch * all, *ones = a + batch * all;
  std::fill_n(ones, batch, T(1));
  // Adding to -0 changes nothing.
  if (gradients.hidden) std::fill_n(gradients.hidden, all * width, T(-0.0));
  if (gradients.bias) std::fill_n(gradients.bias, all, T(-0.0));
  if (gradients.projection) std::fill_n(gradients.projection, width * hidden, T(-0.0));
  // Where the state is cut in slices, autograd pads their gradients with zeros, and adds them.
  const auto add_padding = [&](int64_t n) {
    const auto plus_zero = [](auto x) { return x + decltype(x)(0); };
    map(dh, n * width, plus_zero, dh);
    if (dc) map(dc, n * hidden, plus_zero, dc);
  };
  for_each_step(layer.sizes, !layer.reverse, [&](size_t t, int64_t row) {
    const int64_t n = layer.sizes[t], count = n * hidden;
    const T* values = kept + row * layer.kept_width();
    T *d_given = d_input_gates + row * all, *d_product = d_given;
    if (!layer.reverse && t + 1 < layer.sizes.size() && layer.sizes[t + 1] < n) add_padding(n);
    if (d_outputs) map(dh, n * width, kSum, dh, d_outputs + row * width);
    round_state(dh, n * width, layer.state_dtype);
    if (layer.cell == Cell::gru) {
      const T *reset = values, *update = reset + count, *fresh = update + count;
      const T *hidden_new = fresh + count, *difference = hidden_new + count;
      T* d_new = planes + 2 * count;
      const auto through_new = [](auto grad, auto z, auto y) {
        return (grad - grad * z) * fma(-y, y, decltype(y)(1));
      };
      map(d_new, count, through_new, dh, update, fresh);
      map(planes + count, count, kThroughSigmoid, dh, difference, update);
      map(planes, count, kThroughSigmoid, d_new, hidden_new, reset);
      to_rows(d_given, planes, n, layer);
      map(d_new, count, kProduct, d_new, reset);
      to_rows(d_product = a, planes, n, layer);
      map(planes, count, kProduct, dh, update);
    } else if (layer.cell == Cell::lstm) {
      const T *i = values, *f = i + count, *g = f + count, *o = g + count;
      const T *old_c = o + count, *tanh_c = old_c + count, *d_output = dh;
      if (gradients.projection) {
        map(a, count, kProduct, o, tanh_c);
        add_share(gradients.projection, {dh, n, width}, {a, n, hidden}, share.data());
      }
      if (parameters.projection) {
        multiply(a, {dh, n, width}, {parameters.projection, width, hidden});
        d_output = a;
      }
      map(planes + 3 * count, count, kThroughSigmoid, d_output, tanh_c, o);
      map(planes, count, kThroughTanh, d_output, o, tanh_c);
      map(dc, count, kSum, dc, planes);
      map(planes, count, kThroughSigmoid, dc, g, i);
      map(planes + count, count, kThroughSigmoid, dc, old_c, f);
      map(planes + 2 * count, count, kThroughTanh, dc, i, g);
      to_rows(d_given, planes, n, layer);
      map(dc, count, kProduct, dc, f);
      round_state(dc, count, layer.state_dtype);
    } else {
      const auto through_activation = [is_tanh = layer.cell == Cell::tanh](auto grad, auto y) {
        using V = decltype(y);
        return is_tanh ? grad * fma(-y, y, V(1)) : select(y <= V(0), V(0), grad);
      };
      map(d_given, count, through_activation, dh, values);
    }
    const Matrix<T> d{d_product, n, all};
    const T* old_h = values + n * (layer.kept_width() - width);
    if (gradients.hidden) add_share(gradients.hidden, d, {old_h, n, width}, share.data());
    if (gradients.bias) add_share(gradients.bias, {ones, n, 1}, d, share.data());
    multiply(dh, d, {parameters.hidden, all, width});
    if (layer.cell == Cell::gru) map(dh, count, kSum, dh, planes);
    round_state(dh, n * width, layer.state_dtype);
  });
  if (layer.reverse) add_padding(batch);
}

#define SB_INSTANTIATE(T)                                                                          \
  template void run_recurrence(const Recurrence&, const Parameters<T>&, const T*, T*, T*, T*, T*); \
  template void differentiate_recurrence(const Recurrence&, const Parameters<T>&, const T*,        \
                                         const T*, T*, T*, T*, const Parameters<T>&);
SB_INSTANTIATE(float)
SB_INSTANTIATE(double)
#undef SB_INSTANTIATE

}  // namespace samebits
