#include "python/tensor.h"

namespace samebits {

void bind_random(nb::module_&) {}

}  // namespace samebits
