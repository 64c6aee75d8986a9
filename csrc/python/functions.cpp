#include "python/tensor.h"

namespace samebits {

void bind_functions(nb::module_& module) {
  module.def("set_last_resort", [](nb::callable) {});
}

}  // namespace samebits
