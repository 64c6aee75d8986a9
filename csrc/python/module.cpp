// One extension module for each instruction set. Separate libraries keep the linker from merging
// an inline function compiled for AVX-512 into code that has to run anywhere.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "cpu/openmp.h"
#include "cpu/processor.h"
#include "cpu/tiers.h"
#include "python/tensor.h"

namespace samebits {

void bind_accumulate(nb::module_& module);
void bind_fast_paths(nb::module_& module);
void bind_fourier(nb::module_& module);
void bind_functions(nb::module_& module);
void bind_geometry(nb::module_& module);
void bind_indices(nb::module_& module);
void bind_linalg(nb::module_& module);
void bind_numpy(nb::module_& module);
void bind_products(nb::module_& module);
void bind_programs(nb::module_& module);
void bind_random(nb::module_& module);
void bind_recurrence(nb::module_& module);
void bind_residues(nb::module_& module);
void bind_revision(nb::module_& module);
void bind_scatters(nb::module_& module);
void bind_sums(nb::module_& module);

namespace {

void bind_tiers(nb::module_& module) {
  module.def("set_first_tier", [](int tier) { tiers.first = tier; });
  module.def("take_tier_counts", [] {
    return nb::make_tuple(tiers.outputs.take(), tiers.to_second.take(), tiers.to_third.take());
  });
}

}  // namespace
}  // namespace samebits

#define SB_MODULE(name, variable) NB_MODULE(name, variable)

SB_MODULE(SAMEBITS_MODULE, module) {
  using namespace samebits;
  module.def("runnable_instruction_sets", runnable_instruction_sets);
  module.def("use_gnu_openmp", use_gnu_openmp);
  module.def("use_llvm_openmp", use_llvm_openmp);
  module.attr("compiler") = __VERSION__;
  bind_tensors(module);
  bind_tiers(module);
  bind_accumulate(module);
  bind_fast_paths(module);
  bind_fourier(module);
  bind_functions(module);
  bind_geometry(module);
  bind_indices(module);
  bind_linalg(module);
  bind_numpy(module);
  bind_products(module);
  bind_programs(module);
  bind_random(module);
  bind_recurrence(module);
  bind_residues(module);
  bind_revision(module);
  bind_scatters(module);
  bind_sums(module);
}
