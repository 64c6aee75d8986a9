// The border with Python: tensors come in as objects, and no PyTorch header or library is needed.
#pragma once

#include <nanobind/nanobind.h>

#include <stdexcept>

#include "cpu/environment.h"
#include "cpu/parallel.h"
#include "cpu/view.h"
#include "python/gil.h"

namespace samebits {

namespace nb = nanobind;

// Raises RuntimeError, as PyTorch does for a bad shape.
inline void require(bool condition, const char* message) {
  if (!condition) throw std::runtime_error(message);
}

// Raises NotImplementedError, which the dispatcher turns into a refusal.
[[noreturn]] void unsupported(const char* what);

// Describes a dense CPU tensor, and raises for anything whose memory cannot be read as it is.
void read_view(nb::handle tensor, View& view);
// The same, but copies a tensor that is not aligned. The result keeps that copy alive.
[[nodiscard]] nb::object read_input(nb::handle tensor, View& view);
// The two halves of read_input.
bool read_view_if_on_cpu(nb::handle tensor, View& view);
[[nodiscard]] nb::object align(nb::handle tensor, View& view);
// For an object that is known to be on no other device: whether it is a tensor that kernels can
// read as it is. It raises nothing, and takes no subclass.
bool read_view_if_plain(nb::handle tensor, View& view);
// Describes a tensor on any device, and tells whether that is the CPU.
bool read_view_anywhere(nb::handle tensor, View& view);
nb::object device_of(nb::handle tensor);
// Whether the address suits the dtype, as that of a buffer or a mapped file need not.
bool is_aligned(const View& view);

bool find_dtype(nb::handle torch_dtype, Dtype& dtype);
// The same, but raises for one that the kernels do not know.
Dtype dtype_of(nb::handle torch_dtype);
nb::handle torch_dtype(Dtype dtype);
inline bool is_dtype(nb::handle object, Dtype dtype) { return object.is(torch_dtype(dtype)); }
bool has_dtype(nb::handle tensor, Dtype dtype);

// A new tensor with the dtype, sizes and strides in `view`, whose data pointer it fills in.
nb::object allocate(View& view);
// The same from `allocator`, which takes sizes, a dtype, a device and strides.
nb::object allocate_on(nb::handle device, nb::handle allocator, View& view);
void set_contiguous_strides(View& view);

// Whether two elements of the view surely share an address, as those of an expanded tensor do.
bool repeats_elements(const View& view);
// Whether the address ranges of two views meet.
bool may_share_memory(const View& a, const View& b);

int torch_thread_count();

// Runs a kernel in the default floating-point mode. One that takes about `work` simple element
// operations gets threads, and gives up the GIL, only if that pays.
template <class Kernel>
void run_kernel(double work, const Kernel& kernel) {
  constexpr double kWorthThreads = 1 << 15;
  const DefaultArithmetic arithmetic;
  if (work < kWorthThreads) {
    set_thread_count(1);
    return kernel();
  }
  set_thread_count(torch_thread_count());
  const WithoutGil released;
  kernel();
}

void bind_tensors(nb::module_& module);

}  // namespace samebits
