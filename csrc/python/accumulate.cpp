#include "cpu/sums/accumulate.h"

#include <algorithm>

#include "python/tensor.h"

namespace samebits {
namespace {

template <class T>
T* read_vector(nb::handle tensor, Dtype dtype, int64_t length) {
  View view;
  read_view(tensor, view);
  require(view.dtype == dtype && view.ndim == 1 && view.sizes[0] == length &&
              (length < 2 || view.strides[0] == 1),
          "expected contiguous float64 planes of one length, and one int64 place for each term");
  return reinterpret_cast<T*>(view.data);
}

nb::object new_vector(View& view, Dtype dtype, int64_t length) {
  view.dtype = dtype, view.ndim = 1, view.sizes[0] = length;
  set_contiguous_strides(view);
  return allocate(view);
}

template <class Item, class Get>
nb::object tensor_of(const std::vector<Item>& items, Dtype dtype, Get get) {
  View view;
  nb::object tensor = new_vector(view, dtype, static_cast<int64_t>(items.size()));
  std::transform(items.begin(), items.end(), reinterpret_cast<decltype(get(Item{}))*>(view.data),
                 get);
  return tensor;
}

// `where` is the first term's place, or a tensor of every term's. Gives None, or the leftovers'
// places and values.
nb::object add_to_planes(nb::list tensors, int64_t length, nb::handle tensor, nb::handle where) {
  std::vector<double*> planes;
  for (nb::handle plane : tensors) {
    planes.push_back(read_vector<double>(plane, Dtype::float64, length));
  }
  View terms;
  const nb::object copy = read_input(tensor, terms);
  require(!planes.empty() && terms.ndim == 1 && is_float(terms.dtype),
          "expected a plane, and a vector of floats");
  const int64_t count = terms.sizes[0];
  int64_t first = 0;
  const int64_t* places = nullptr;
  if (nb::isinstance<nb::int_>(where)) {
    first = nb::cast<int64_t>(where);
    require(0 <= first && first <= length - count, "the terms lie outside the planes");
  } else {
    places = read_vector<int64_t>(where, Dtype::int64, count);
    require(std::all_of(places, places + count, [&](int64_t i) { return 0 <= i && i < length; }),
            "the terms lie outside the planes");
  }
  std::vector<Leftover> leftovers;
  run_kernel(count, [&] { leftovers = accumulate(planes, terms, first, places); });
  if (leftovers.empty()) return nb::none();
  return nb::make_tuple(tensor_of(leftovers, Dtype::int64, [](Leftover x) { return x.place; }),
                        tensor_of(leftovers, Dtype::float64, [](Leftover x) { return x.value; }));
}

// Gives the result, and None or the columns that are still to do.
nb::object total_of_columns(nb::handle tensor, int64_t divisor, nb::handle torch_dtype) {
  View rows, out;
  const nb::object copy = read_input(tensor, rows);
  const Dtype dtype = dtype_of(torch_dtype);
  require(rows.ndim == 2 && rows.sizes[0] > 0 && is_float(rows.dtype), "expected rows of floats");
  require(is_float(dtype) && dtype != Dtype::float64 && 0 < divisor && divisor < kLargestDivisor,
          "expected a narrow dtype and a small divisor");
  nb::object result = new_vector(out, dtype, rows.sizes[1]);
  std::vector<int64_t> undecided;
  run_kernel(rows.numel(), [&] { undecided = round_columns(rows, divisor, out); });
  if (undecided.empty()) return nb::make_tuple(result, nb::none());
  return nb::make_tuple(result, tensor_of(undecided, Dtype::int64, [](int64_t i) { return i; }));
}

}  // namespace

void bind_accumulate(nb::module_& module) {
  module.def("accumulate", add_to_planes);
  module.def("round_columns", total_of_columns);
}

}  // namespace samebits
