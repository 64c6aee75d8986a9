#include "python/numpy/switch.h"

namespace samebits::numpy {

void bind_calls(nb::module_& module);
void bind_loops(nb::module_& module);
void bind_arrays(nb::module_& module);

namespace {

// These references are never given back: loops may run until the interpreter ends.
Api tables;
PyObject *open_blocks, *is_chosen;

template <class Pointer>
void take(Pointer& pointer, nb::handle capsule, int index) {
  auto* const table = static_cast<void**>(PyCapsule_GetPointer(capsule.ptr(), nullptr));
  if (!table) throw nb::python_error();
  pointer = reinterpret_cast<Pointer>(table[index]);
}

void connect(nb::handle core, nb::dict blocks, nb::callable chosen) {
  const nb::object arrays = core.attr("_ARRAY_API"), ufuncs = core.attr("_UFUNC_API");
  unsigned (*abi_version)();
  take(abi_version, arrays, 0);
  require(abi_version() >> 24 <= 2, "this NumPy has a binary interface that is new to samebits");
  take(tables.array_type, arrays, 2);
  take(tables.array_or_scalar, arrays, 76);
  take(tables.new_array, arrays, 93);
  take(tables.ufunc_type, ufuncs, 0);
  take(tables.replace_loop, ufuncs, 30);
  open_blocks = blocks.release().ptr();
  is_chosen = chosen.release().ptr();
}

}  // namespace

const Api& api() {
  require(is_chosen, "the extension has not been connected to NumPy");
  return tables;
}

CallState& call_state() {
  thread_local CallState state;
  return state;
}

// Other threads may be changing the dict's size, but a block that applies here keeps it above zero.
bool uses_stock() {
  const auto& size = reinterpret_cast<PyDictObject*>(open_blocks)->ma_used;
  if (__atomic_load_n(&size, __ATOMIC_RELAXED) == 0) return false;
  CallState& state = call_state();
  if (state.choice != CallState::unknown) return state.choice == CallState::stock;
  const Gil gil;
  const bool is_stock = nb::cast<bool>(nb::handle(is_chosen)());
  if (state.is_open) state.choice = is_stock ? CallState::stock : CallState::ours;
  return is_stock;
}

void raise(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (nb::python_error& python) {
    python.restore();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::invalid_argument& invalid) {
    PyErr_SetString(PyExc_ValueError, invalid.what());
  } catch (const std::exception& other) {
    PyErr_SetString(PyExc_RuntimeError, other.what());
  }
}

}  // namespace samebits::numpy

namespace samebits {

void bind_numpy(nb::module_& module) {
  module.def("connect_numpy", numpy::connect);
  module.def("set_audit", [](bool is_on, bool has_differed) {
    numpy::audit.is_on = is_on, numpy::audit.has_differed = has_differed;
  });
  module.def("read_audit", [] {
    return nb::make_tuple(numpy::audit.is_on.load(), numpy::audit.has_differed.load());
  });
  numpy::bind_calls(module);
  numpy::bind_loops(module);
  numpy::bind_arrays(module);
}

}  // namespace samebits
