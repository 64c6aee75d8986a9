// One extension module for each instruction set. Separate libraries keep the linker from merging
// an inline function compiled for AVX-512 into code that has to run anywhere.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "cpu/tiers.h"
#include "python/tensor.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace samebits {

void bind_accumulate(nb::module_& module);
void bind_functions(nb::module_& module);
void bind_programs(nb::module_& module);
void bind_random(nb::module_& module);
void bind_sums(nb::module_& module);

namespace {

// From the slowest to the fastest.
std::vector<std::string> runnable_instruction_sets() {
  std::vector<std::string> names = {"baseline"};
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return names;
  if (unsigned a, b, c, d; !__get_cpuid(1, &a, &b, &c, &d) || !(c & bit_F16C)) return names;
  names.push_back("avx2");
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
    names.push_back("avx512");
  }
#else
  names.push_back("neon");
#endif
  return names;
}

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
  module.attr("compiler") = __VERSION__;
  bind_tensors(module);
  bind_tiers(module);
  bind_accumulate(module);
  bind_functions(module);
  bind_programs(module);
  bind_random(module);
  bind_sums(module);
}
