#include "python/stable_abi.h"

#include <type_traits>

#include "python/tensor.h"

namespace samebits {
namespace {

// The ABI's handle points to an at::Tensor, whose one member is the address in `Tensor._cdata`.
using Handle = void* const*;
template <class T>
using Getter = int32_t (*)(Handle, T*);  // gives 0 for success

// These references are never given back: kernels may run until the interpreter ends.
struct {
  Getter<int32_t> layout;
  Getter<int64_t> dim, storage_offset, storage_size;
  Getter<int64_t*> sizes, strides;
  Getter<void*> data_ptr;
  int32_t strided;
  PyObject *tensor_type, *parameter_type, *cdata;
} abi;

// `find` gives the address of a function by its name, or 0. Tells whether all were found.
bool connect(nb::callable find) {
  bool has_all = true;
  const auto take = [&](auto& function, const char* name) {
    using Function = std::remove_reference_t<decltype(function)>;
    function = reinterpret_cast<Function>(nb::cast<uintptr_t>(find(name)));
    has_all &= function != nullptr;
  };
  int32_t (*strided)();
  take(strided, "aoti_torch_layout_strided");
  take(abi.layout, "aoti_torch_get_layout");
  take(abi.dim, "aoti_torch_get_dim");
  take(abi.sizes, "aoti_torch_get_sizes");
  take(abi.strides, "aoti_torch_get_strides");
  take(abi.data_ptr, "aoti_torch_get_data_ptr");
  take(abi.storage_offset, "aoti_torch_get_storage_offset");
  take(abi.storage_size, "aoti_torch_get_storage_size");
  if (!has_all) return abi.tensor_type = abi.parameter_type = nullptr, false;
  abi.strided = strided();
  abi.cdata = PyUnicode_InternFromString("_cdata");
  const nb::module_ torch = nb::module_::import_("torch");
  abi.parameter_type = nb::object(torch.attr("nn").attr("Parameter")).release().ptr();
  abi.tensor_type = nb::object(torch.attr("Tensor")).release().ptr();
  return true;
}

}  // namespace

bool read_through_abi(nb::handle tensor, View& view, Storage& storage) {
  const PyObject* const type = tensor.type().ptr();
  if (type != abi.tensor_type && type != abi.parameter_type) return false;
  const nb::object address = nb::steal(PyObject_GetAttr(tensor.ptr(), abi.cdata));
  if (!address.is_valid()) throw nb::python_error();
  void* const implementation = PyLong_AsVoidPtr(address.ptr());
  const Handle handle = &implementation;

  int32_t layout;
  int64_t ndim, *sizes, *strides;
  void* data;
  if (abi.layout(handle, &layout) || layout != abi.strided || abi.dim(handle, &ndim) ||
      ndim > kMaxDims || abi.sizes(handle, &sizes) || abi.strides(handle, &strides) ||
      abi.data_ptr(handle, &data) || abi.storage_offset(handle, &storage.offset) ||
      abi.storage_size(handle, &storage.bytes)) {
    return false;
  }
  view.ndim = static_cast<int>(ndim), view.data = static_cast<char*>(data);
  for (int d = 0; d < view.ndim; ++d) view.sizes[d] = sizes[d], view.strides[d] = strides[d];
  return true;
}

void bind_stable_abi(nb::module_& module) { module.def("use_stable_abi", connect); }

}  // namespace samebits
