// The row steps of a block that holds its rows as columns: element i of row r is at i * rows + r.
#pragma once

#include <stdint.h>

namespace samebits {

// As sum_rows in cpu/sums/row_sums.h.
template <class T>
void sum_columns(const T* a, const T* b, int64_t rows, int64_t length, int64_t divisor, T* out);

// NaN wins, and a zero maximum is +0.
template <class T>
void largest_of_columns(const T* a, int64_t rows, int64_t length, T* out);

}  // namespace samebits
