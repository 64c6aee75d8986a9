#pragma once

#include <string_view>

#include "python/numpy/abi.h"

namespace samebits::numpy {

// How a product pairs the axes of vectors and matrices. `none` is for what is no product.
enum class Pairing { none, dot, inner, vdot };

// Whether both are plain arrays of integers, whose products are NumPy's to work out.
bool are_integers(PyObject* a, PyObject* b);

// The product of two plain vectors or matrices of one dtype. For any other operands, and for a
// result that may deserve a warning, the object is not valid.
nb::object plain_product(Pairing pairing, PyObject* a, PyObject* b);

}  // namespace samebits::numpy
