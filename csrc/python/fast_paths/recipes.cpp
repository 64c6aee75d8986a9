// Picks the routine that takes a call.
#include "python/fast_paths/routines.h"

namespace samebits {
namespace {

using namespace fast_paths;

enum class Routine {
  formula,
  rows,
  integers,
  wrapping,
  count,
  copy,
  fill,
  negate,
  extreme,
  scalar,
  range
};

nb::object attempt(const Call& call) {
  switch (static_cast<Routine>(PyLong_AsLong(PyTuple_GET_ITEM(call.recipe.ptr(), 0)))) {
    case Routine::formula: return formula(call);
    case Routine::rows: return rows(call);
    case Routine::integers: return integers(call);
    case Routine::wrapping: return wrapping(call);
    case Routine::count: return count(call);
    case Routine::copy: return copy(call);
    case Routine::fill: return fill(call);
    case Routine::negate: return negate(call);
    case Routine::extreme: return extreme(call);
    case Routine::scalar: return scalar(call);
    case Routine::range: return range(call);
  }
  throw std::runtime_error("unknown routine");
}

// The caller has seen that all tensors are on the CPU, and that the floating-point mode is default.
nb::object run_fast_path(nb::tuple recipes, nb::tuple args, nb::dict kwargs) {
  for (const nb::handle recipe : recipes) {
    nb::object result = attempt({recipe, args, kwargs});
    if (!result.is_none()) return result;
  }
  return nb::none();
}

}  // namespace

void bind_fast_paths(nb::module_& module) { module.def("run_fast_path", run_fast_path); }

}  // namespace samebits
