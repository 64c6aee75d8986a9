// Batches of real or complex matrices at the border with Python.
#pragma once

#include "cpu/linalg/basic/matrix.h"
#include "python/tensor.h"

namespace samebits::linalg {

// Called once, when the module is imported.
void find_torch_names();

// A tensor whose last two, one or no dimensions are a matrix, a column or a number.
struct Operand {
  nb::object tensor;
  View batch;  // its strides, like the two below, count real numbers
  bool is_complex = false;
  int64_t rows = 1, columns = 1, down = 0, across = 0;

  Operand() = default;
  Operand(nb::handle source, int own_dims);

  // Entry `index` of the batch. T is the type that is stored.
  template <class T>
  Matrix<T> stored(int64_t index) const {
    int64_t offset = 0;
    for (int d = batch.ndim - 1; d > 0; index /= batch.sizes[d--]) {
      offset += index % batch.sizes[d] * batch.strides[d];
    }
    if (batch.ndim > 0) offset += index * batch.strides[0];
    T* const data = reinterpret_cast<T*>(batch.data + offset * size_of(batch.dtype));
    return {data, rows, columns, down >> is_complex, across >> is_complex};
  }

  // Copy it to and from working memory. The view there may be transposed or conjugated.
  void read(int64_t index, const Matrix<double>& to) const;
  void read(int64_t index, const Matrix<Complex>& to) const;
  void write(int64_t index, const Matrix<double>& from) const;
  void write(int64_t index, const Matrix<Complex>& from) const;
};

// One call: its inputs, which broadcast, and its results.
class Batch {
 public:
  // `own_dims` has a character for each input: 2 for matrices and 1 for vectors, all of the
  // results' dtype; f for leading factors of either precision; and p for pivots.
  Batch(const nb::tuple& inputs, const char* own_dims);

  const Operand& input(int i) const { return inputs_[i]; }
  bool is_complex() const { return inputs_[0].is_complex; }
  Dtype dtype() const { return dtype_; }
  Precision precision() const {
    return dtype_ == Dtype::float64 ? Precision::full : Precision::single;
  }

  // New results, in the order in which they are returned. Matrices are column-major by default.
  const Operand& matrices(int64_t rows, int64_t columns, bool by_rows = false);
  const Operand& matrices_of(Dtype dtype, bool is_complex, int64_t rows, int64_t columns,
                             bool by_rows = false);
  const Operand& vectors(Dtype dtype, bool is_complex, int64_t length);
  const Operand& numbers(Dtype dtype, bool is_complex = false);
  // In place of one that was not asked for: a tensor of shape (0,), which is never written.
  const Operand& nothing(Dtype dtype, bool is_complex);

  // Calls body(index) for the whole batch, on threads if that pays, and returns the results.
  template <class Body>
  nb::object run(const Body& body) {
    return run([](const void* context, int64_t i) { (*static_cast<const Body*>(context))(i); },
               &body);
  }

 private:
  static constexpr int kMostInputs = 3, kMostResults = 5;

  const Operand& add_result(const Shape& batch, Dtype dtype, bool is_complex, int own_dims,
                            int64_t rows, int64_t columns, bool by_rows);
  nb::object run(void (*body)(const void*, int64_t), const void* context);

  Operand inputs_[kMostInputs], results_[kMostResults];
  int input_count_ = 0, result_count_ = 0;
  Shape shape_;
  Dtype dtype_;
};

}  // namespace samebits::linalg
