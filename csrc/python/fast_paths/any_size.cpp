// Routines that hand a call to a program, or to PyTorch's kernel for integers.
#include "python/fast_paths/routines.h"

namespace samebits::fast_paths {
namespace {

// A Scalar that no op rejects: neither a bool, nor finite but too large for some dtype.
bool is_modest(nb::handle object) {
  if (!PyFloat_Check(object.ptr()) && !PyLong_Check(object.ptr())) return true;
  double value;
  return !PyBool_Check(object.ptr()) && read_real(object, value) &&
         (!(std::abs(value) > 65504) || std::isinf(value));
}

bool is_one(nb::handle object) {
  double value;
  return read_real(object, value) && value == 1;
}

bool is_bool(nb::handle object) {
  return PyBool_Check(object.ptr()) || is_tensor_of(object, Dtype::boolean);
}

bool is_integral(nb::handle object) {
  PyObject* const x = object.ptr();
  if (x == Py_None || PyLong_Check(x)) return true;
  if (PyList_Check(x)) return PyList_GET_SIZE(x) == 0 || PyLong_Check(PyList_GET_ITEM(x, 0));
  View view;
  return read_view_if_plain(object, view) && !is_float(view.dtype);
}

}  // namespace

nb::object try_program(nb::handle code, nb::tuple operands, nb::handle dtype, nb::handle out,
                       bool wide, nb::handle dim) {
  nb::object result;
  try {
    result = run_on_cpu(nb::borrow<nb::bytes>(code), operands, dtype, out, dim, wide);
  } catch (const std::runtime_error&) {  // nanobind's IndexError is one too
    return nb::none();
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_NotImplementedError)) throw;
    return nb::none();
  }
  const bool is_declined =
      result.is(declined.mixed) || result.is(declined.elsewhere) || result.is(declined.integers);
  return is_declined || !(out.is_none() || result.is(out)) ? nb::none() : result;
}

nb::object formula(const Call& call) {
  const nb::handle code = call.option(0), names = call.option(2), defaults = call.option(3);
  const bool wide = call.flag(1), takes_bools = call.flag(4);
  const Py_ssize_t count = PyTuple_GET_SIZE(names.ptr());
  if (call.count() > count) return nb::none();
  nb::tuple operands = nb::borrow<nb::tuple>(call.args);
  Py_ssize_t unused = call.keywords();
  if (call.count() < count) {
    operands = nb::steal<nb::tuple>(PyTuple_New(count));
    if (!operands.is_valid()) throw nb::python_error();
    for (Py_ssize_t i = 0; i < count; ++i) {
      PyObject* const name = PyTuple_GET_ITEM(names.ptr(), i);
      PyObject* operand =
          i < call.count() ? call[i].ptr() : PyDict_GetItem(call.kwargs.ptr(), name);
      unused -= operand && i >= call.count();
      if (!operand && !(operand = PyDict_GetItem(defaults.ptr(), name))) return nb::none();
      PyTuple_SET_ITEM(operands.ptr(), i, Py_NewRef(operand));
    }
  }
  if (unused || (call.flag(5) && is_one(operands[count - 1]))) return nb::none();
  for (const nb::handle operand : operands) {
    if (operand.is_none() || (call.has_scalars() && !is_modest(operand))) return nb::none();
    if (!takes_bools && is_bool(operand)) return nb::none();
  }
  if (!call.in_place()) return try_program(code, operands, nb::none(), nb::none(), wide);
  View out;
  if (!read_view_if_plain(call[0], out) || !has_distinct_elements(out)) return nb::none();
  return try_program(code, operands, nb::none(), call[0], wide);
}

nb::object rows(const Call& call) {
  if (!call.has_just(3) || !call[2].is(Py_False)) return nb::none();
  return try_program(call.option(0), nb::make_tuple(call[0]), nb::none(), nb::none(), false,
                     call[1]);
}

nb::object integers(const Call& call) {
  int64_t divisor;
  if (call.flag(0) && !(call.has_just(2) && read_integer(call[1], divisor) && divisor > 0 &&
                        holds<int32_t>(divisor))) {
    return nb::none();
  }
  for (Py_ssize_t i = 0; i < call.count(); ++i) {
    if (!is_integral(call[i])) return nb::none();
  }
  for (const auto [name, value] : nb::borrow<nb::dict>(call.kwargs)) {
    if (!is_integral(value) && !is_dtype(value, Dtype::int64)) return nb::none();
  }
  return nb::borrow(declined.integers);
}

}  // namespace samebits::fast_paths
