#include "python/linalg/batch.h"

#include <algorithm>
#include <cstring>

namespace samebits::linalg {
namespace {

// These references are never given back: kernels may run until the interpreter ends.
struct Names {
  nb::handle dtype = PyUnicode_InternFromString("dtype");
  nb::handle is_complex = PyUnicode_InternFromString("is_complex");
  nb::handle is_conj = PyUnicode_InternFromString("is_conj");
  nb::handle is_neg = PyUnicode_InternFromString("is_neg");
  nb::handle view_as_real = function("view_as_real"), view_as_complex = function("view_as_complex");

  static nb::handle function(const char* name) {
    return nb::object(nb::module_::import_("torch").attr(name)).release();
  }
};

const Names* names = nullptr;

}  // namespace

void find_torch_names() { names = new Names; }

Operand::Operand(nb::handle source, int own_dims) : tensor(nb::borrow(source)) {
  is_complex = source.attr(names->dtype).attr(names->is_complex).is(Py_True);
  if (source.attr(names->is_neg)().is(Py_True)) tensor = tensor.attr("resolve_neg")();
  if (is_complex) {
    if (source.attr(names->is_conj)().is(Py_True)) tensor = tensor.attr("resolve_conj")();
    tensor = names->view_as_real(tensor);
  }
  if (nb::object aligned = read_input(tensor, batch)) tensor = aligned;
  batch.ndim -= own_dims + is_complex;
  require(batch.ndim >= 0, "expected a matrix or a batch of matrices");
  if (own_dims > 0) rows = batch.sizes[batch.ndim], down = batch.strides[batch.ndim];
  if (own_dims > 1) columns = batch.sizes[batch.ndim + 1], across = batch.strides[batch.ndim + 1];
}

void Operand::read(int64_t index, const Matrix<double>& to) const {
  if (batch.dtype == Dtype::float32) return copy(to, stored<float>(index));
  copy(to, stored<double>(index));
}

void Operand::read(int64_t index, const Matrix<Complex>& to) const {
  if (batch.dtype == Dtype::float32) return copy(to, stored<ComplexOf<float>>(index));
  copy(to, stored<Complex>(index));
}

void Operand::write(int64_t index, const Matrix<double>& from) const {
  if (batch.dtype == Dtype::float32) return copy(stored<float>(index), from);
  copy(stored<double>(index), from);
}

void Operand::write(int64_t index, const Matrix<Complex>& from) const {
  if (batch.dtype == Dtype::float32) return copy(stored<ComplexOf<float>>(index), from);
  copy(stored<Complex>(index), from);
}

Batch::Batch(const nb::tuple& inputs, const char* own_dims) {
  require(inputs.size() == std::strlen(own_dims), "wrong number of matrices");
  bool has_dtype = false;
  for (; own_dims[input_count_]; ++input_count_) {
    const char kind = own_dims[input_count_];
    Operand& x = inputs_[input_count_];
    x = Operand(inputs[input_count_], kind == 'p' || kind == '1' ? 1 : 2);
    shape_.ndim = std::max(shape_.ndim, x.batch.ndim);
    const Dtype own = x.batch.dtype;
    if (kind == 'p') {
      require(own == Dtype::int32, "expected pivots of dtype int32");
      continue;
    }
    require(own == Dtype::float32 || own == Dtype::float64,
            "expected matrices of float32, float64 or their complex forms");
    require(x.is_complex == is_complex() && (!has_dtype || own == dtype_),
            "expected matrices of one dtype");
    if (kind != 'f') dtype_ = own, has_dtype = true;
  }
  std::fill_n(shape_.sizes, shape_.ndim, 1);
  for (int i = 0; i < input_count_; ++i) {
    View& own = inputs_[i].batch;
    for (int d = shape_.ndim - 1, from = own.ndim - 1; d >= 0; --d, --from) {
      const int64_t size = from < 0 ? 1 : own.sizes[from];
      require(size == 1 || shape_.sizes[d] == 1 || size == shape_.sizes[d],
              "the batches of the matrices do not broadcast");
      if (size != 1) shape_.sizes[d] = size;
      own.strides[d] = size == 1 ? 0 : own.strides[from];
    }
  }
  for (int i = 0; i < input_count_; ++i) {
    inputs_[i].batch.ndim = shape_.ndim;
    std::copy_n(shape_.sizes, shape_.ndim, inputs_[i].batch.sizes);
  }
}

const Operand& Batch::add_result(const Shape& batch, Dtype dtype, bool is_complex, int own_dims,
                                 int64_t rows, int64_t columns, bool by_rows) {
  require(batch.ndim + own_dims < kMaxDims, "too many dimensions");
  Operand& x = results_[result_count_++];
  View& view = x.batch;
  const int first = view.ndim = batch.ndim;
  const bool is_transposed = own_dims == 2 && !by_rows;
  view.dtype = dtype;
  std::copy_n(batch.sizes, first, view.sizes);
  if (own_dims > 0) view.sizes[view.ndim++] = is_transposed ? columns : rows;
  if (own_dims > 1) view.sizes[view.ndim++] = is_transposed ? rows : columns;
  if (is_complex) view.sizes[view.ndim++] = 2;
  set_contiguous_strides(view);
  if (is_transposed) {
    std::swap(view.sizes[first], view.sizes[first + 1]);
    std::swap(view.strides[first], view.strides[first + 1]);
  }
  x.tensor = allocate(view);
  if (is_complex) x.tensor = names->view_as_complex(x.tensor);
  x.is_complex = is_complex, x.rows = rows, x.columns = columns;
  x.down = own_dims > 0 ? view.strides[first] : 0;
  x.across = own_dims > 1 ? view.strides[first + 1] : 0;
  view.ndim = first;
  return x;
}

const Operand& Batch::matrices(int64_t rows, int64_t columns, bool by_rows) {
  return matrices_of(dtype_, is_complex(), rows, columns, by_rows);
}

const Operand& Batch::matrices_of(Dtype dtype, bool is_complex, int64_t rows, int64_t columns,
                                  bool by_rows) {
  return add_result(shape_, dtype, is_complex, 2, rows, columns, by_rows);
}

const Operand& Batch::vectors(Dtype dtype, bool is_complex, int64_t length) {
  return add_result(shape_, dtype, is_complex, 1, length, 1, true);
}

const Operand& Batch::numbers(Dtype dtype, bool is_complex) {
  return add_result(shape_, dtype, is_complex, 0, 1, 1, true);
}

const Operand& Batch::nothing(Dtype dtype, bool is_complex) {
  Shape none;
  return add_result(none, dtype, is_complex, 1, 0, 0, true);
}

nb::object Batch::run(void (*body)(const void*, int64_t), const void* context) {
  const int64_t count = shape_.numel(), inner = lesser(inputs_[0].rows, inputs_[0].columns);
  double each = 256;
  for (int i = 0; i < input_count_; ++i) each += 1.0 * inputs_[i].rows * inputs_[i].columns * inner;
  for (int i = 0; i < result_count_; ++i) each += 1.0 * results_[i].rows * results_[i].columns;
  run_kernel(each * count, [&] {
    constexpr double kBetweenInterrupts = 1 << 15;
    const auto range = [&](int64_t begin, int64_t end) {
      double unchecked = 0;
      for (int64_t i = begin; i < end; ++i) {
        if ((unchecked += each) > kBetweenInterrupts) check_interrupt(), unchecked = 0;
        body(context, i);
      }
    };
    // A few large matrices share the threads one after the other.
    count < thread_count() && each > 1 << 22 ? range(0, count) : parallel_ranges(count, 1, range);
  });
  nb::list results;
  for (int i = 0; i < result_count_; ++i) results.append(results_[i].tensor);
  return nb::steal(PyList_AsTuple(results.ptr()));
}

}  // namespace samebits::linalg
