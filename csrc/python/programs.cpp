#include "python/tensor.h"

namespace samebits {

void bind_programs(nb::module_&) {}

}  // namespace samebits
