// The routines of primitives/fast_paths.py, which take a dispatcher call's arguments as they come.
// Each gives None, and has written nothing, unless it is sure to do what the implementation does.
#pragma once

#include <cmath>
#include <limits>

#include "python/programs.h"

namespace samebits::fast_paths {

struct Call {
  nb::handle recipe, args, kwargs;

  bool has_scalars() const { return PyTuple_GET_ITEM(recipe.ptr(), 1) == Py_True; }
  bool in_place() const { return PyTuple_GET_ITEM(recipe.ptr(), 2) == Py_True; }
  nb::handle option(int i) const { return PyTuple_GET_ITEM(recipe.ptr(), i + 3); }
  bool flag(int i) const { return option(i).is(Py_True); }
  nb::handle operator[](Py_ssize_t i) const { return PyTuple_GET_ITEM(args.ptr(), i); }
  Py_ssize_t count() const { return PyTuple_GET_SIZE(args.ptr()); }
  Py_ssize_t keywords() const { return PyDict_GET_SIZE(kwargs.ptr()); }
  bool has_just(Py_ssize_t n) const { return count() == n && keywords() == 0; }
};

inline bool read_integer(nb::handle object, int64_t& value) {
  int overflow = 1;
  if (PyLong_Check(object.ptr())) value = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
  return !overflow;
}

// Integers only if a double holds them.
inline bool read_real(nb::handle object, double& value) {
  if (PyFloat_Check(object.ptr())) return value = PyFloat_AS_DOUBLE(object.ptr()), true;
  int64_t whole;
  if (!read_integer(object, whole)) return false;
  return value = static_cast<double>(whole), std::abs(value) < 0x1p53;
}

template <class T>
bool holds(int64_t value) {
  return value >= std::numeric_limits<T>::min() && value <= std::numeric_limits<T>::max();
}

inline bool is_tensor_of(nb::handle object, Dtype dtype) {
  PyObject* const x = object.ptr();
  return !PyFloat_Check(x) && !PyLong_Check(x) && !PyComplex_Check(x) && has_dtype(object, dtype);
}

// Whether each stride passes all that lies within it, so that no two elements meet.
inline bool has_distinct_elements(const View& view) {
  for (int d = 0; d < view.ndim; ++d) {
    int64_t within = 0;
    for (int e = 0; e < view.ndim; ++e) {
      if (e != d && view.strides[e] <= view.strides[d]) {
        within += (view.sizes[e] - 1) * view.strides[e];
      }
    }
    if (view.sizes[d] > 1 && view.strides[d] <= within) return false;
  }
  return true;
}

// Runs a program, which throws or makes a new result if it does not take these operands and `out`.
nb::object try_program(nb::handle code, nb::tuple operands, nb::handle dtype, nb::handle out,
                       bool wide, nb::handle dim = nb::none());

// For tensors of any size.
nb::object formula(const Call& call);
nb::object rows(const Call& call);
nb::object integers(const Call& call);

// For small ones.
nb::object wrapping(const Call& call);
nb::object count(const Call& call);
nb::object copy(const Call& call);
nb::object fill(const Call& call);
nb::object negate(const Call& call);
nb::object extreme(const Call& call);
nb::object scalar(const Call& call);
nb::object range(const Call& call);

}  // namespace samebits::fast_paths
