// The checks and shape work of primitives/products.py, which documents these functions.
#include "cpu/sequences/products.h"

#include <algorithm>

#include "python/tensor.h"

namespace samebits {
namespace {

nb::object products(nb::handle tensor, int dim, nb::handle dtype, bool is_complex, bool only_last) {
  View x;
  const nb::object copy = read_input(tensor, x);
  View out = x;
  out.dtype = dtype_of(dtype);
  require(is_float(x.dtype) && is_float(out.dtype), "expected floating-point dtypes");
  require(0 <= dim && dim < x.ndim - is_complex, "the dimension is out of range");
  require(!is_complex || (x.sizes[x.ndim - 1] == 2 && x.strides[x.ndim - 1] == 1),
          "expected the two parts of each complex number side by side");
  require(!only_last || x.sizes[dim] > 0, "expected at least one factor");
  if (only_last) out.sizes[dim] = 1;
  set_contiguous_strides(out);
  nb::object result = allocate(out);
  out.ndim = x.ndim -= is_complex;
  if (x.numel() > 0) run_kernel(x.numel(), [&] { running_product(x, out, dim, is_complex); });
  return result;
}

nb::object gradient(nb::handle upstream, nb::handle tensor, int dim) {
  View grad, x;
  const nb::object copies[] = {read_input(upstream, grad), read_input(tensor, x)};
  require(is_float(grad.dtype) && is_float(x.dtype), "expected floating-point dtypes");
  require(std::equal(x.sizes, x.sizes + x.ndim, grad.sizes, grad.sizes + grad.ndim),
          "the gradient must have the factors' shape");
  require(0 <= dim && dim < x.ndim, "the dimension is out of range");
  View out = grad;
  set_contiguous_strides(out);
  nb::object result = allocate(out);
  if (x.numel() > 0) run_kernel(x.numel(), [&] { running_product_gradient(grad, x, out, dim); });
  return result;
}

}  // namespace

void bind_products(nb::module_& module) {
  module.def("running_product", products);
  module.def("running_product_gradient", gradient);
}

}  // namespace samebits
