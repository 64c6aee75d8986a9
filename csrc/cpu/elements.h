// Moves runs of elements between a tensor of any dtype and a buffer of float or double.
#pragma once

#include "cpu/view.h"

namespace samebits {

// Reads `count` elements, `stride` elements apart, each rounded once to T.
template <class T>
void read_elements(T* to, const char* from, Dtype dtype, int64_t stride, int64_t count);

// Writes them. Floats are rounded once; integers truncate and saturate, and NaN gives 0.
template <class T>
void write_elements(char* to, Dtype dtype, int64_t stride, const T* from, int64_t count);

// Writes contiguous complex numbers, whose parts have the dtype float32 or float64.
template <class T>
void write_complex(char* to, Dtype part, const T* re, const T* im, int64_t count);

}  // namespace samebits
