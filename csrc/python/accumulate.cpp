#include "cpu/accumulate.h"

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

template <class T>
nb::object field_of(const std::vector<Leftover>& leftovers, T Leftover::*field, Dtype dtype) {
  View view;
  view.dtype = dtype, view.ndim = 1, view.sizes[0] = static_cast<int64_t>(leftovers.size());
  set_contiguous_strides(view);
  nb::object tensor = allocate(view);
  T* to = reinterpret_cast<T*>(view.data);
  for (const Leftover& leftover : leftovers) *to++ = leftover.*field;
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
  read_view(tensor, terms);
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
  return nb::make_tuple(field_of(leftovers, &Leftover::place, Dtype::int64),
                        field_of(leftovers, &Leftover::value, Dtype::float64));
}

}  // namespace

void bind_accumulate(nb::module_& module) { module.def("accumulate", add_to_planes); }

}  // namespace samebits
