#include "python/tensor.h"

namespace samebits {

void bind_sums(nb::module_&) {}

}  // namespace samebits
