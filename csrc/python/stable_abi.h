// Reads a tensor's layout through PyTorch's stable C ABI, several times sooner than through Python.
#pragma once

#include <nanobind/nanobind.h>

#include "cpu/view.h"

namespace samebits {

// The memory under a tensor.
struct Storage {
  int64_t offset;  // of the tensor, in elements
  int64_t bytes;
};

// Fills in all of `view` but its dtype. False for a subclass, which may answer in its own way, for
// a tensor that is not strided, and where the functions were not found.
bool read_through_abi(nanobind::handle tensor, View& view, Storage& storage);

void bind_stable_abi(nanobind::module_& module);

}  // namespace samebits
