#include "python/tensor.h"

#include <algorithm>
#include <chrono>

#include "python/stable_abi.h"

namespace samebits {
namespace {

constexpr const char* kDtypeNames[] = {"float32", "float64", "bfloat16", "float16", "bool",
                                       "uint8",   "int8",    "uint16",   "int16",   "uint32",
                                       "int32",   "uint64",  "int64"};
constexpr int kDtypeCount = sizeof kDtypeNames / sizeof *kDtypeNames;

// These references are never given back: kernels may run until the interpreter ends.
struct {
  nb::handle dtypes[kDtypeCount];
  nb::handle allocator, get_num_threads;
  nb::handle dtype, shape, stride, data_ptr, is_cpu, is_neg, storage_offset, device;
  nb::handle untyped_storage, nbytes;
} torch;

bool forked = false;

nb::object checked(PyObject* result) {
  if (!result) throw nb::python_error();
  return nb::steal(result);
}

nb::object attribute(nb::handle object, nb::handle name) {
  return checked(PyObject_GetAttr(object.ptr(), name.ptr()));
}

nb::object call_method(nb::handle object, nb::handle name) {
  return checked(PyObject_CallMethodNoArgs(object.ptr(), name.ptr()));
}

int read_integers(nb::handle tuple, int64_t* to) {
  require(PyTuple_Check(tuple.ptr()), "expected a tuple of sizes or strides");
  const Py_ssize_t count = PyTuple_GET_SIZE(tuple.ptr());
  require(count <= kMaxDims, "only tensors with up to 64 dimensions are supported");
  for (Py_ssize_t i = 0; i < count; ++i) {
    to[i] = PyLong_AsLongLong(PyTuple_GET_ITEM(tuple.ptr(), i));
    if (to[i] == -1 && PyErr_Occurred()) throw nb::python_error();
  }
  return static_cast<int>(count);
}

nb::object make_integers(const int64_t* from, int count) {
  nb::object tuple = checked(PyTuple_New(count));
  for (int i = 0; i < count; ++i) {
    PyTuple_SET_ITEM(tuple.ptr(), i, checked(PyLong_FromLongLong(from[i])).release().ptr());
  }
  return tuple;
}

char* address_of(nb::handle tensor) {
  return static_cast<char*>(PyLong_AsVoidPtr(call_method(tensor, torch.data_ptr).ptr()));
}

// The elements from the first to the last of a view that is not empty.
int64_t span_of(const View& view) {
  int64_t last = 0;
  for (int d = 0; d < view.ndim; ++d) last += (view.sizes[d] - 1) * view.strides[d];
  return last + 1;
}

const char* end_of(const View& view) { return view.data + span_of(view) * size_of(view.dtype); }

int64_t size_from(nb::handle object, nb::handle method) {
  return nb::cast<int64_t>(call_method(object, method));
}

// PyTorch lets a storage be freed or shrunk under its tensors, and its own kernels then crash. A
// view of one without memory has its offset for an address.
bool has_memory(const View& view, const Storage& storage) {
  if (view.numel() == 0) return true;
  const uint64_t size = size_of(view.dtype), offset = storage.offset;
  return reinterpret_cast<uintptr_t>(view.data) > offset * size &&
         (offset + span_of(view)) * size <= static_cast<uint64_t>(storage.bytes);
}

void read_through_python(nb::handle tensor, View& view, Storage& storage) {
  view.ndim = read_integers(attribute(tensor, torch.shape), view.sizes);
  const int strides = read_integers(call_method(tensor, torch.stride), view.strides);
  require(strides == view.ndim, "expected one stride for each dimension");
  view.data = address_of(tensor);
  if (view.numel() == 0) return;
  storage.offset = size_from(tensor, torch.storage_offset);
  storage.bytes = size_from(call_method(tensor, torch.untyped_storage), torch.nbytes);
}

bool is_on_cpu(nb::handle tensor) { return attribute(tensor, torch.is_cpu).is(Py_True); }
bool has_lazy_sign(nb::handle tensor) { return !call_method(tensor, torch.is_neg).is(Py_False); }

void read_memory(nb::handle tensor, View& view, bool on_cpu) {
  require(!has_lazy_sign(tensor), "expected a tensor without a lazy sign");
  Storage storage = {};
  if (!on_cpu || !read_through_abi(tensor, view, storage)) {
    read_through_python(tensor, view, storage);
  }
  require(has_memory(view, storage), "a tensor's storage was freed, or is too small for it");
}

nb::object with_address(nb::object fresh, View& view) {
  view.data = address_of(fresh);
  require(view.data || view.numel() == 0, "expected a tensor that has memory");
  return fresh;
}

}  // namespace

void unsupported(const char* what) {
  PyErr_SetString(PyExc_NotImplementedError, what);
  throw nb::python_error();
}

bool find_dtype(nb::handle torch_dtype, Dtype& dtype) {
  for (int i = 0; i < kDtypeCount; ++i) {
    if (torch_dtype.is(torch.dtypes[i])) return dtype = static_cast<Dtype>(i), true;
  }
  return false;
}

Dtype dtype_of(nb::handle torch_dtype) {
  Dtype dtype;
  if (!find_dtype(torch_dtype, dtype)) unsupported(nb::str(torch_dtype).c_str());
  return dtype;
}

nb::handle torch_dtype(Dtype dtype) { return torch.dtypes[static_cast<int>(dtype)]; }

bool has_dtype(nb::handle tensor, Dtype dtype) {
  return is_dtype(attribute(tensor, torch.dtype), dtype);
}

void read_view(nb::handle tensor, View& view) {
  require(read_view_if_on_cpu(tensor, view), "Expected all tensors to be on the same device");
  if (!is_aligned(view)) unsupported("an address that is no multiple of the element size");
}

nb::object read_input(nb::handle tensor, View& view) {
  require(read_view_if_on_cpu(tensor, view), "Expected all tensors to be on the same device");
  return align(tensor, view);
}

bool read_view_if_on_cpu(nb::handle tensor, View& view) {
  view.dtype = dtype_of(attribute(tensor, torch.dtype));
  if (!is_on_cpu(tensor)) return false;
  read_memory(tensor, view, true);
  return true;
}

bool read_view_if_plain(nb::handle tensor, View& view) {
  Storage storage;
  return read_through_abi(tensor, view, storage) &&
         find_dtype(attribute(tensor, torch.dtype), view.dtype) && has_memory(view, storage) &&
         is_aligned(view) && !has_lazy_sign(tensor);
}

bool read_view_anywhere(nb::handle tensor, View& view) {
  if (read_view_if_on_cpu(tensor, view)) return true;
  read_memory(tensor, view, false);
  return false;
}

nb::object device_of(nb::handle tensor) { return attribute(tensor, torch.device); }

bool is_aligned(const View& view) {
  return (reinterpret_cast<uintptr_t>(view.data) & (size_of(view.dtype) - 1)) == 0;
}

nb::object align(nb::handle tensor, View& view) {
  if (is_aligned(view)) return {};
  nb::object copy = tensor.attr("clone")();
  read_view(copy, view);
  return copy;
}

nb::object allocate(View& view) {
  return with_address(
      torch.allocator(make_integers(view.sizes, view.ndim), make_integers(view.strides, view.ndim),
                      torch_dtype(view.dtype)),
      view);
}

nb::object allocate_on(nb::handle device, nb::handle allocator, View& view) {
  return with_address(allocator(make_integers(view.sizes, view.ndim), torch_dtype(view.dtype),
                                device, make_integers(view.strides, view.ndim)),
                      view);
}

void set_contiguous_strides(View& view) {
  int64_t stride = 1;
  for (int d = view.ndim - 1; d >= 0; --d) {
    view.strides[d] = stride;
    require(!__builtin_mul_overflow(stride, std::max<int64_t>(view.sizes[d], 1), &stride),
            "the result has too many elements");
  }
}

bool repeats_elements(const View& view) {
  for (int d = 0; d < view.ndim; ++d) {
    if (view.sizes[d] > 1 && view.strides[d] == 0) return view.numel() > 0;
  }
  return false;
}

bool may_share_memory(const View& a, const View& b) {
  return a.numel() > 0 && b.numel() > 0 && a.data < end_of(b) && b.data < end_of(a);
}

// OpenMP's threads do not survive fork, and a child that waits for them hangs.
int torch_thread_count() { return forked ? 1 : nb::cast<int>(torch.get_num_threads()); }

void check_signals() {
  using Clock = std::chrono::steady_clock;
  thread_local Clock::time_point due;
  const Clock::time_point now = Clock::now();
  if (now < due) return;
  due = now + std::chrono::milliseconds(100);
  if (!PyGILState_GetThisThreadState()) return;  // a worker: only Python's threads see signals
  const Gil gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void bind_tensors(nb::module_& module) {
  bind_stable_abi(module);
  const nb::module_ package = nb::module_::import_("torch");
  const auto keep = [](nb::object object) { return object.release(); };
  for (int i = 0; i < kDtypeCount; ++i) torch.dtypes[i] = keep(package.attr(kDtypeNames[i]));
  torch.get_num_threads = keep(package.attr("get_num_threads"));
  torch.dtype = PyUnicode_InternFromString("dtype");
  torch.shape = PyUnicode_InternFromString("shape");
  torch.stride = PyUnicode_InternFromString("stride");
  torch.data_ptr = PyUnicode_InternFromString("data_ptr");
  torch.is_cpu = PyUnicode_InternFromString("is_cpu");
  torch.is_neg = PyUnicode_InternFromString("is_neg");
  torch.storage_offset = PyUnicode_InternFromString("storage_offset");
  torch.untyped_storage = PyUnicode_InternFromString("untyped_storage");
  torch.nbytes = PyUnicode_InternFromString("nbytes");
  torch.device = PyUnicode_InternFromString("device");
  torch.allocator = Py_None;

  module.def("set_allocator",
             [](nb::callable allocator) { torch.allocator = allocator.release(); });
  module.def("share_mode", [] { DefaultArithmetic::share_mode(torch_thread_count()); });
  module.def("has_default_mode", [] { return DefaultArithmetic::is_in_force(); });
  module.def("call_in_default_mode", [](nb::callable function) {
    const DefaultArithmetic arithmetic;
    return function();
  });
  module.def("note_fork", [] { forked = true; });
  module.def("dtype_code", [](nb::handle dtype) { return static_cast<int>(dtype_of(dtype)); });
}

}  // namespace samebits
