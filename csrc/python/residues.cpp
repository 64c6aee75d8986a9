// Chooses the matrix unit of the residue tier.
#include <nanobind/stl/string.h>

#include "arithmetic/residues.h"
#include "cpu/environment.h"
#include "cpu/matmul/residues/self_test.h"
#include "cpu/matmul/residues/tier.h"
#include "python/tensor.h"

namespace samebits {
namespace {

TileKernel kernel_named(const std::string& unit) {
  if (unit.empty()) return nullptr;
  const TileKernel kernel = unit == "amx"     ? amx_kernel()
                            : unit == "model" ? multiply_on_model
                                              : nullptr;
  require(kernel != nullptr, "this build has no kernel for that matrix unit");
  return kernel;
}

}  // namespace

void bind_residues(nb::module_& module) {
  module.def("request_amx", request_amx);
  module.def("passes_self_test", [](const std::string& unit) {
    require(!unit.empty(), "expected the name of a matrix unit");
    const DefaultArithmetic arithmetic;
    return passes_self_test(kernel_named(unit));
  });
  module.def("use_matrix_unit", [](const std::string& unit, bool takes_any_size) {
    residue_settings.kernel = kernel_named(unit);
    residue_settings.takes_any_size = takes_any_size;
  });
  module.def("force_residues", [](int moduli, int64_t memory) {
    require(moduli == 0 || (moduli >= kFewestModuli && moduli <= kMostModuli),
            "the count of moduli is out of range");
    require(memory >= 0, "the memory is negative");
    residue_settings.moduli = moduli, residue_settings.memory = memory;
  });
  module.def("take_residue_counts", [] {
    return nb::make_tuple(residue_settings.outputs.take(),
                          residue_settings.last_moduli.exchange(0));
  });
}

}  // namespace samebits
