// Exact sums of whole arrays, for dispatch/patches/numpy.
#include "python/numpy/arrays.h"

#include <nanobind/stl/string_view.h>

#include "cpu/numpy/contraction.h"

namespace samebits::numpy {
namespace {

const Array* plain_array(PyObject* object) {
  return Py_IS_TYPE(object, api().array_type) ? reinterpret_cast<Array*>(object) : nullptr;
}

bool is_readable(const Array* array) {
  return array && element_of(array->dtype->type_number).parts > 0 && array->is_aligned() &&
         array->dtype->byte_order != '>';
}

const Array& read_array(nb::handle object, const Array* first = nullptr) {
  const Array* array = plain_array(object.ptr());
  require(is_readable(array), "expected an aligned float or complex array in native byte order");
  require(!first || first->dtype->type_number == array->dtype->type_number,
          "expected arrays of one dtype");
  return *array;
}

nb::object allocate_like(const Array& other, int ndim, const intptr_t* sizes) {
  PyObject* const array = api().new_array(api().array_type, ndim, sizes, other.dtype->type_number,
                                          nullptr, nullptr, 0, 0, nullptr);
  if (!array) throw nb::python_error();
  return nb::steal(array);
}

void add(Contraction& sums, Role role, const Array& array, std::string_view labels) {
  require(labels.size() == static_cast<size_t>(array.ndim), "expected one label for each axis");
  sums.add(role, array.data, labels, array.sizes, array.steps);
}

// A new array of the sums, or a scalar if there are no labels.
nb::object finish(Contraction& sums, const Array& first, std::string_view labels,
                  bool& is_exceptional) {
  require(labels.size() <= kMaxDims, "the result has too many dimensions");
  intptr_t sizes[kMaxDims];
  for (size_t i = 0; i < labels.size(); ++i) {
    require(labels.find(labels[i]) == i, "a label of the result is repeated");
    sizes[i] = sums.size_of_label(labels[i]);
  }
  nb::object result = allocate_like(first, static_cast<int>(labels.size()), sizes);
  add(sums, kOut, *plain_array(result.ptr()), labels);
  run_kernel(sums.work(), [&] { is_exceptional = sums.run(); });
  result = nb::steal(api().array_or_scalar(result.release().ptr()));
  if (!result.is_valid()) throw nb::python_error();
  return result;
}

std::string_view text_of(const nb::bytes& labels) { return {labels.c_str(), labels.size()}; }

nb::object sum_products(nb::handle left, nb::bytes left_labels, nb::handle right,
                        nb::bytes right_labels, nb::bytes labels, bool conjugates) {
  const Array &a = read_array(left), &b = read_array(right, &a);
  Contraction sums(element_of(a.dtype->type_number));
  sums.conjugates = conjugates;
  add(sums, kA, a, text_of(left_labels));
  add(sums, kB, b, text_of(right_labels));
  bool is_exceptional;
  return finish(sums, a, text_of(labels), is_exceptional);
}

// The result, and whether it may deserve a warning. Order 0 is the plain sum.
nb::tuple sum_powers(nb::handle input, nb::bytes input_labels, nb::bytes labels, int order) {
  const Array& x = read_array(input);
  const Element element = element_of(x.dtype->type_number);
  require(element.parts == 1 && order >= 0 && order <= 2, "expected real numbers, and 0, 1 or 2");
  Contraction sums(element);
  sums.term = order == 0 ? Term::value : order == 1 ? Term::magnitude : Term::square;
  sums.root = order == 2;
  add(sums, kA, x, text_of(input_labels));
  bool is_exceptional;
  const nb::object result = finish(sums, x, text_of(labels), is_exceptional);
  return nb::make_tuple(result, is_exceptional);
}

// out[i] is the sum of signal[i - before + j] * filter[j] over the j for which both exist.
nb::object sliding_products(nb::handle signal, nb::handle filter, intptr_t before, intptr_t after) {
  const Array &x = read_array(signal), &w = read_array(filter, &x);
  require(x.ndim == 1 && w.ndim == 1 && x.is_contiguous() && w.is_contiguous(),
          "expected contiguous vectors");
  const intptr_t length = x.sizes[0], width = w.sizes[0], whole = length - width + 1;
  require(whole > 0 && std::min(before, after) >= 0 && std::max(before, after) < width,
          "the filter does not fit the signal");
  const intptr_t count = before + whole + after;
  nb::object result = allocate_like(x, 1, &count);
  char* const out = plain_array(result.ptr())->data;
  const Element element = element_of(x.dtype->type_number);
  const intptr_t size = element.bytes(), steps[] = {size, size};
  const auto write = [&](intptr_t first, intptr_t outputs) {
    const intptr_t start = first - before, skipped = std::max<intptr_t>(-start, 0);
    const intptr_t sizes[] = {outputs, std::min(width, length - start) - skipped};
    Contraction sums(element);
    sums.add(kA, x.data + (start + skipped) * size, "ij", sizes, steps);
    sums.add(kB, w.data + skipped * size, "j", sizes + 1, steps);
    sums.add(kOut, out + first * size, "i", sizes, steps);
    sums.run();
  };
  run_kernel(static_cast<double>(count) * static_cast<double>(width + 4), [&] {
    write(before, whole);
    parallel_ranges(before + after, 1 + (1 << 14) / width, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        check_interrupt();
        write(i < before ? i : i + whole, 1);
      }
    });
  });
  return result;
}

}  // namespace

bool are_integers(PyObject* a, PyObject* b) {
  const auto is_integer = [](const Array* x) { return x && x->dtype->type_number <= kLastInteger; };
  return is_integer(plain_array(a)) && is_integer(plain_array(b));
}

nb::object plain_product(Pairing pairing, PyObject* left, PyObject* right) {
  const Array *a = plain_array(left), *b = plain_array(right);
  if (!is_readable(a) || !is_readable(b) || a->dtype->type_number != b->dtype->type_number) {
    return {};
  }
  const int most = pairing == Pairing::vdot ? 1 : 2;
  if (std::min(a->ndim, b->ndim) < 1 || std::max(a->ndim, b->ndim) > most) return {};
  const std::string_view a_labels = a->ndim == 1 ? "k" : "nk";
  const std::string_view b_labels = b->ndim == 1 ? "k" : pairing == Pairing::dot ? "km" : "mk";
  if (a->sizes[a->ndim - 1] != b->sizes[b_labels.find('k')]) return {};
  Contraction sums(element_of(a->dtype->type_number));
  sums.conjugates = pairing == Pairing::vdot;
  add(sums, kA, *a, a_labels);
  add(sums, kB, *b, b_labels);
  bool is_exceptional;
  const auto labels = std::string_view("nm").substr(2 - a->ndim, a->ndim + b->ndim - 2);
  nb::object result = finish(sums, *a, labels, is_exceptional);
  return is_exceptional ? nb::object() : result;
}

void bind_arrays(nb::module_& module) {
  module.def("sum_array_products", sum_products);
  module.def("sum_array_powers", sum_powers);
  module.def("sliding_products", sliding_products);
}

}  // namespace samebits::numpy
