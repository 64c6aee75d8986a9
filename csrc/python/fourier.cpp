// The checks, the layout and the plans of primitives/fourier.py, which documents the function.
#include <algorithm>
#include <list>

#include "cpu/fourier/transform.h"
#include "python/tensor.h"

namespace samebits {
namespace {

std::vector<Root> roots_from(nb::handle roots, int64_t n) {
  const nb::object tensor = roots(n);
  View table;
  read_view(tensor, table);
  require(table.dtype == Dtype::float64 && table.ndim == 2 && table.sizes[0] == 2 &&
              table.sizes[1] == n,
          "expected the parts of the roots as two rows of float64");
  const auto* re = reinterpret_cast<const double*>(table.data);
  std::vector<Root> result(n);
  for (int64_t k = 0; k < n; ++k) {
    result[k] = {re[k * table.strides[1]], re[k * table.strides[1] + table.strides[0]]};
  }
  return result;
}

// Keeps the plans that were last used, up to a number and a total length. The GIL guards the list.
std::shared_ptr<const FourierPlan> plan_for(int64_t n, bool is_real, nb::handle roots) {
  constexpr size_t kMostPlans = 256;
  constexpr int64_t kMostPoints = 1 << 23;
  struct Kept {
    int64_t n;
    bool is_real;
    std::shared_ptr<const FourierPlan> plan;
  };
  static std::list<Kept> kept;
  for (auto entry = kept.begin(); entry != kept.end(); ++entry) {
    if (entry->n != n || entry->is_real != is_real) continue;
    kept.splice(kept.begin(), kept, entry);
    return entry->plan;
  }
  const DefaultArithmetic arithmetic;
  const auto plan = std::make_shared<const FourierPlan>(n, is_real, [&](int64_t order) {
    std::vector<Root> table = roots_from(roots, order);
    set_thread_count(1);  // the plan's own transform holds the GIL
    return table;
  });
  if (plan->capacity() > kMostPoints) return plan;
  kept.push_front({n, is_real, plan});
  int64_t points = 0;
  for (const Kept& entry : kept) points += entry.plan->capacity();
  for (; kept.size() > kMostPlans || points > kMostPoints; kept.pop_back()) {
    points -= kept.back().plan->capacity();
  }
  return plan;
}

nb::object fourier(nb::handle tensor, nb::list dims, int code, int64_t length, double divisor,
                   nb::handle roots) {
  View x;
  const nb::object copy = read_input(tensor, x);
  require(is_float(x.dtype) && 0 <= code && code <= 3 && divisor >= 1,
          "expected floats, a kind of transform and a divisor");
  const auto kind = static_cast<FourierKind>(code);
  const bool from_real = kind == FourierKind::from_real, to_real = kind == FourierKind::to_real;
  if (!from_real) {
    require(x.ndim > 0 && x.sizes[x.ndim - 1] == 2 && x.strides[x.ndim - 1] == 1,
            "expected the two parts of each complex number side by side");
    --x.ndim;
  }
  require(x.ndim < kMaxDims && dims.size() > 0, "expected 1 to 63 dimensions");

  std::vector<FourierPass> passes;
  bool is_signal[kMaxDims] = {};
  for (nb::handle item : dims) {
    const int dim = nb::cast<int>(item);
    require(0 <= dim && dim < x.ndim && !is_signal[dim], "the dimensions must differ");
    require(x.sizes[dim] > 0, "a signal needs at least one point");
    is_signal[dim] = true;
    const bool is_forward = kind == FourierKind::forward || from_real;
    passes.push_back(
        {is_forward ? FourierKind::forward : FourierKind::backward, dim, x.sizes[dim], nullptr});
  }
  FourierPass& last = passes.back();
  const int64_t given = last.length;
  require(to_real ? length > 0 && given > length / 2
                  : length == given || (from_real && length == given / 2 + 1),
          "the result's length does not suit the input's");
  last.kind = kind;
  if (to_real) last.length = length;

  View out = x;
  out.sizes[last.dim] = length;
  int64_t stride = to_real ? 1 : 2;
  const auto place = [&](int dim) {
    out.strides[dim] = stride;
    require(!__builtin_mul_overflow(stride, std::max<int64_t>(out.sizes[dim], 1), &stride),
            "the result has too many elements");
  };
  for (auto pass = passes.rbegin(); pass != passes.rend(); ++pass) place(pass->dim);
  for (int d = x.ndim - 1; d >= 0; --d) {
    if (!is_signal[d]) place(d);
  }
  out.sizes[x.ndim] = 2, out.strides[x.ndim] = 1, out.ndim += !to_real;
  nb::object result = allocate(out);
  out.ndim = x.ndim;
  if (out.numel() == 0) return result;

  if (from_real) std::rotate(passes.begin(), passes.end() - 1, passes.end());
  for (FourierPass& pass : passes) {
    const bool is_real = pass.kind == FourierKind::from_real || pass.kind == FourierKind::to_real;
    pass.plan = plan_for(pass.length, is_real, roots);
  }
  run_kernel(4.0 * out.numel(), [&] { fourier_transform(passes, x, out, divisor); });
  return result;
}

}  // namespace

void bind_fourier(nb::module_& module) { module.def("fourier", fourier); }

}  // namespace samebits
