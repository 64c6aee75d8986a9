#include "cpu/fourier/transform.h"

#include <algorithm>
#include <numeric>

#include "cpu/parallel.h"
#include "cpu/scratch.h"
#include "cpu/sequences/lines.h"
#include "cpu/sums/axes.h"

namespace samebits {
namespace {

using Passes = std::vector<FourierPass>;

constexpr int64_t kPointsInCache = 1 << 14, kManyPoints = 1 << 20, kPointsPerTask = 1 << 12;

// Real numbers, complex ones with their parts side by side, or complex ones in two views.
struct Array {
  enum Form { real, paired, apart } form;
  View parts[2];

  Array(Form kind, const View& view) : form(kind), parts{view, view} {}
  int count() const { return form == apart ? 2 : 1; }

  Array narrowed(int dim, int64_t first, int64_t length) const {
    Array result = *this;
    for (View& part : result.parts) {
      part.data += first * part.strides[dim] * size_of(part.dtype);
      part.sizes[dim] = length;
    }
    return result;
  }
};

// x / divisor + 0, so that no zero has a sign.
void divide(double* x, int64_t count, double divisor) {
  if (to_bits(divisor) << 12 != 0) {
    for (int64_t i = 0; i < count; ++i) x[i] = x[i] / divisor + 0.0;
    return;
  }
  const double reciprocal = 1 / divisor;  // of a power of two
  for (int64_t i = 0; i < count; ++i) x[i] = x[i] * reciprocal + 0.0;
}

// One pass from `from` to `to`, which takes the outputs from `first` on. They may be one array.
// The offsets of the signals have the roles 0 and 1 in the one, and 2 and 3 in the other.
struct Sweep {
  const FourierPass& pass;
  const Array &from, &to;
  int64_t first;
  const double* divisor;  // in the last pass

  bool is_strided(const Array& array) const { return array.parts[0].strides[pass.dim] > 2; }
  int spacing(const Array& array) const {
    return array.form == Array::real && pass.plan->is_packed() ? 1 : 2;
  }

  template <class V>
  Complex<V>* transform(Complex<V>* x, Complex<V>* y) const {
    switch (pass.kind) {
      case FourierKind::forward: return pass.plan->forward(x, y);
      case FourierKind::backward: return pass.plan->backward(x, y);
      case FourierKind::from_real: return pass.plan->from_real(x, y);
      default: return pass.plan->to_real(x, y);
    }
  }

  // Works on several vectors at once where that uses whole cache lines, or saves on overhead.
  template <class V>
  void run(const Axes& signals, int64_t begin, int64_t end) const {
    constexpr int kWidth = kLinesIn<V>, kMostVectors = kWidth == 1 ? 1 : 16 / kWidth;
    const bool strided = is_strided(from) || is_strided(to);
    const int64_t pitch = pass.plan->capacity() | 1, block = strided ? 32 : 2 * pitch;
    const int64_t vectors = std::min<int64_t>(pitch <= (strided ? 4097 : 33) ? kMostVectors : 1,
                                              ceil_div(end - begin, kWidth));
    const Scratch<Complex<V>, 16384> buffers((vectors + 1) * pitch);
    Cursor cursor(signals, begin);
    for (int64_t done = begin; done < end; done += vectors * kWidth) {
      if (done != begin) check_interrupt();
      const int64_t used = std::min(vectors, ceil_div(end - done, kWidth));
      int64_t starts[4][kMostVectors * kWidth];
      list_starts(signals, cursor, std::min(used * kWidth, end - done), used * kWidth, starts);
      Complex<V>*x[kMostVectors] = {}, *spare = &buffers[vectors * pitch];
      const auto in_blocks = [&](const Array& array, int role, int64_t skipped, auto move) {
        const int64_t length = array.parts[0].sizes[pass.dim];
        const int apart = spacing(array);
        for (int p = 0; p < array.count(); ++p) {
          const View& part = array.parts[p];
          for (int64_t i = 0; i < length; i += block) {
            for (int v = 0; v < used; ++v) {
              const Lines lines{{part.data, part.dtype},
                                starts[role + p] + v * kWidth,
                                part.strides[pass.dim],
                                array.form == Array::paired};
              move(lines, i, std::min(block, length - i),
                   reinterpret_cast<V*>(x[v]) + (skipped + i) * apart + p, apart);
            }
          }
        }
      };
      for (int v = 0; v < used; ++v) x[v] = &buffers[v * pitch];
      in_blocks(from, 0, 0, [](auto... arguments) { read_lines(arguments...); });
      for (int v = 0; v < used; ++v) {
        if (transform(x[v], spare) == spare) std::swap(x[v], spare);
        if (!divisor) continue;
        const int64_t numbers = to.parts[0].sizes[pass.dim] * spacing(to) * kWidth;
        divide(reinterpret_cast<double*>(x[v]), numbers, *divisor);
      }
      in_blocks(to, 2, first, [](auto... arguments) { write_lines(arguments...); });
    }
  }

  void operator()() const {
    Axes signals;
    for (int d = to.parts[0].ndim - 1; d >= 0; --d) {
      if (d == pass.dim) continue;
      signals.add_outer({to.parts[0].sizes[d],
                         {{from.parts[0].strides[d], from.parts[1].strides[d],
                           to.parts[0].strides[d], to.parts[1].strides[d]}}});
    }
    signals.arrange([role = is_strided(to) ? 2 : 0](const Axis& axis) { return axis.step[role]; });
    const FourierPlan& plan = *pass.plan;
    const int64_t count = signals.size(), grain = kPointsPerTask / plan.capacity();
    const bool leaves_cache = plan.capacity() > 2049 && !is_strided(from) && !is_strided(to);
    if (plan.takes_lanes() &&
        !(plan.takes_single_signals() && (2 * count <= kLanes || leaves_cache))) {
      parallel_ranges(ceil_div(count, kLanes), grain / kLanes, [&](int64_t begin, int64_t end) {
        run<Doubles>(signals, begin * kLanes, std::min(count, end * kLanes));
      });
    } else if (count < 2 * thread_count()) {  // the threads share each signal
      run<double>(signals, 0, count);
    } else {
      parallel_ranges(count, grain,
                      [&](int64_t begin, int64_t end) { run<double>(signals, begin, end); });
    }
  }
};

// Gives doubles of the view's sizes the order of its strides, and returns how many they take.
int64_t lay_out(View& view) {
  int order[kMaxDims];
  std::iota(order, order + view.ndim, 0);
  std::sort(order, order + view.ndim, [&](int a, int b) {
    return std::pair(view.strides[a], b) < std::pair(view.strides[b], a);
  });
  int64_t stride = 1;
  for (int i = 0; i < view.ndim; ++i) {
    view.strides[order[i]] = stride;
    stride *= view.sizes[order[i]];
    if (stride % 256 == 0) stride += 8;  // or a column would fall into few sets of the cache
  }
  view.dtype = Dtype::float64;
  return stride;
}

// Between passes the values stay in `out` as far as it has room: complex128 holds both parts, and
// complex64 the real one. For a large plane, the first pass is made several times, and a share of
// its outputs kept each time, so that the other parts take a third of a complex64 result's memory.
void run_passes(const Passes& passes, const Array& x, const Array& out, double divisor) {
  const bool is_complex = out.form == Array::paired;
  View plane = out.parts[0];
  const int missing = is_complex && plane.dtype == Dtype::float64   ? 0
                      : is_complex && plane.dtype == Dtype::float32 ? 1
                                                                    : 2;
  const int dim = passes[0].dim, rounds = !missing || plane.numel() < kManyPoints ? 1 : 4 - missing;
  const int64_t length = plane.sizes[dim], share = plane.sizes[dim] = ceil_div(length, rounds);
  if (!is_complex) plane.sizes[passes.back().dim] = passes.back().length / 2 + 1;
  const int64_t size = lay_out(plane);
  const Scratch<double> planes(missing * size);
  for (int64_t first = 0; first < length; first += share) {
    plane.sizes[dim] = std::min(share, length - first);
    const Array target = out.narrowed(dim, first, plane.sizes[dim]);
    Array middle = missing ? Array(Array::apart, plane) : target;
    for (int i = 0; i < missing; ++i) {
      middle.parts[1 - i].data = reinterpret_cast<char*>(&planes[i * size]);
    }
    if (missing == 1) {
      View& re = middle.parts[0] = target.parts[0];
      re.dtype = Dtype::float64;
      for (int d = 0; d < re.ndim; ++d) re.strides[d] /= 2;
    }
    Sweep{passes[0], x, middle, first, nullptr}();
    for (size_t i = 1; i + 1 < passes.size(); ++i) Sweep{passes[i], middle, middle, 0, nullptr}();
    Sweep{passes.back(), middle, target, 0, &divisor}();
  }
}

// Cuts the batch into parts that stay in the cache between passes.
void run_in_parts(const Passes& passes, const Array& x, const Array& out, double divisor) {
  const View& shape = out.parts[0];
  const int64_t points = shape.numel();
  for (int d = 0; points > kPointsInCache && d < shape.ndim; ++d) {
    const int64_t size = shape.sizes[d];
    const auto is_along = [d](const FourierPass& pass) { return pass.dim == d; };
    if (size == 1 || std::any_of(passes.begin(), passes.end(), is_along)) continue;
    const int64_t each = std::max<int64_t>(kPointsInCache / (points / size), 1);
    const auto part = [&](int64_t i) {
      check_interrupt();
      const int64_t first = i * each, length = std::min(each, size - first);
      run_in_parts(passes, x.narrowed(d, first, length), out.narrowed(d, first, length), divisor);
    };
    const int64_t parts = ceil_div(size, each);
    if (parts >= 4 * thread_count()) return parallel_for(parts, part);
    for (int64_t i = 0; i < parts; ++i) part(i);
    return;
  }
  run_passes(passes, x, out, divisor);
}

// Entry -k of a real signal's spectrum is the conjugate of entry k, in all dimensions at once.
template <class S>
void add_mirror_image(const Passes& passes, const View& out) {
  const int last = passes[0].dim;
  const int64_t n = out.sizes[last], step = out.strides[last], rows = out.numel() / n;
  bool is_mirrored[kMaxDims] = {};
  for (const FourierPass& pass : passes) is_mirrored[pass.dim] = true;
  for (int64_t row = 0; row < rows; ++row) {
    S *to = reinterpret_cast<S*>(out.data), *from = to;
    for (int64_t d = 0, rest = row; rest != 0; ++d) {
      if (d == last) continue;
      const int64_t i = rest % out.sizes[d];
      rest /= out.sizes[d];
      to += i * out.strides[d];
      from += (is_mirrored[d] && i ? out.sizes[d] - i : i) * out.strides[d];
    }
    for (int64_t k = n / 2 + 1; k < n; ++k) {
      to[k * step] = from[(n - k) * step];
      assign(to[k * step + 1], 0.0 - value_of(from[(n - k) * step + 1]));
    }
  }
}

}  // namespace

void fourier_transform(const Passes& passes, const View& x, const View& out, double divisor) {
  const FourierPass &first = passes[0], &last = passes.back();
  const bool from_real = first.kind == FourierKind::from_real;
  const bool to_real = last.kind == FourierKind::to_real;
  Array source(from_real ? Array::real : Array::paired, x);
  Array target(to_real ? Array::real : Array::paired, out);
  if (from_real) target = target.narrowed(first.dim, 0, first.length / 2 + 1);
  if (to_real) source = source.narrowed(last.dim, 0, last.length / 2 + 1);
  if (passes.size() == 1) {
    Sweep{first, source, target, 0, &divisor}();
  } else {
    run_in_parts(passes, source, target, divisor);
  }
  if (from_real && out.sizes[first.dim] == first.length) {
    with_stored(out.dtype, [&](auto stored) { add_mirror_image<decltype(stored)>(passes, out); });
  }
}

}  // namespace samebits
