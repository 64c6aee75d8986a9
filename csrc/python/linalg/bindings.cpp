#include <cstring>

#include "cpu/linalg/sweeps.h"
#include "python/linalg/routine.h"

namespace samebits {
namespace {

const linalg::Routine& routine_named(const char* name) {
  static const std::vector<linalg::Routine> families[] = {linalg::eliminating_routines(),
                                                          linalg::orthogonal_routines()};
  for (const auto& family : families) {
    for (const linalg::Routine& routine : family) {
      if (std::strcmp(routine.name, name) == 0) return routine;
    }
  }
  throw nb::value_error("there is no such routine of linear algebra");
}

nb::object run_routine(const char* name, const nb::tuple& inputs, const nb::tuple& options) {
  const linalg::Routine& routine = routine_named(name);
  linalg::Batch batch(inputs, routine.own_dims);
  try {
    return (batch.is_complex() ? routine.complex : routine.real)(batch, {options});
  } catch (const linalg::Failure& failure) {
    const nb::object error = nb::module_::import_("torch.linalg").attr("LinAlgError");
    PyErr_SetString(error.ptr(), failure.what());
    throw nb::python_error();
  }
}

}  // namespace

void bind_linalg(nb::module_& module) {
  linalg::find_torch_names();
  module.def("linalg", run_routine);
}

}  // namespace samebits
