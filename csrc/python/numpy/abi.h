// The little of NumPy's binary interface that we use. It is the same in versions 1 and 2, so one
// build serves them all and needs none of their headers.
#pragma once

#include "cpu/numpy/loop.h"
#include "python/tensor.h"

namespace samebits::numpy {

// The numbers of dtypes.
enum TypeNumber : int {
  kLastInteger = 10,
  kFloat32 = 11,
  kFloat64 = 12,
  kComplex64 = 14,
  kComplex128 = 15,
  kFloat16 = 23,
};

// The first fields of a dtype and of an array.
struct Descriptor {
  PyObject head;
  PyTypeObject* scalar_type;
  char kind, letter, byte_order, unused;
  int type_number;
};
struct Array {
  PyObject head;
  char* data;
  int ndim;
  intptr_t *sizes, *steps;
  PyObject* base;
  Descriptor* dtype;
  int flags;

  bool is_contiguous() const { return flags & 0x1; }
  bool is_aligned() const { return flags & 0x100; }
};

struct Api {
  PyTypeObject *array_type, *ufunc_type;
  PyObject* (*new_array)(PyTypeObject*, int ndim, const intptr_t* sizes, int type_number,
                         const intptr_t* steps, void* data, int item_size, int flags, PyObject*);
  // Takes the reference, and gives a scalar for an array without dimensions.
  PyObject* (*array_or_scalar)(PyObject*);
  int (*replace_loop)(PyObject* ufunc, Loop, const int* type_numbers, Loop* replaced);
};

// Throws until Python has handed over NumPy's tables.
const Api& api();

// It has no parts if our kernels do not take the dtype.
constexpr Element element_of(int type_number) {
  switch (type_number) {
    case kFloat16: return {Dtype::float16, 1};
    case kFloat32: return {Dtype::float32, 1};
    case kFloat64: return {Dtype::float64, 1};
    case kComplex64: return {Dtype::float32, 2};
    case kComplex128: return {Dtype::float64, 2};
    default: return {Dtype::float32, 0};
  }
}

}  // namespace samebits::numpy
