// The checks and shape work of primitives/recurrence.py, which documents these functions.
#include "cpu/sequences/recurrence.h"

#include <algorithm>

#include "python/tensor.h"

namespace samebits {
namespace {

// One call's layer, and its matrices in the working dtype T.
template <class T>
class Call {
 public:
  Call(int cell, nb::list sizes, bool reverse, nb::handle dtype, nb::handle weight, nb::handle bias,
       nb::handle projection) {
    require(0 <= cell && cell <= 3 && sizes.size() > 0, "expected a cell and at least one step");
    layer.cell = static_cast<Cell>(cell), layer.reverse = reverse;
    layer.state_dtype = dtype_of(dtype);
    require(is_float(layer.state_dtype) && size_of(layer.state_dtype) <= int64_t{sizeof(T)},
            "expected a state of floats no wider than the weights");
    for (nb::handle item : sizes) {
      const auto size = nb::cast<int64_t>(item);
      require(0 <= size && (layer.sizes.empty() || size <= layer.sizes.back()),
              "batch sizes must not grow");
      require(!__builtin_add_overflow(rows, size, &rows), "too many rows");
      layer.sizes.push_back(size);
    }
    View view;
    read_view_anywhere(weight, view);
    require(view.ndim == 2, "expected a matrix of weights");
    layer.hidden = view.sizes[0] / layer.gates(), layer.width = view.sizes[1];
    batch = layer.sizes[0], all = layer.gates() * layer.hidden;
    require(projection.is_none() ? layer.width == layer.hidden : layer.cell == Cell::lstm,
            "bad hidden size");
    require(bias.is_none() || layer.cell == Cell::gru, "only a GRU has a bias in its steps");
    parameters = {read(weight, {all, layer.width}), read_optional(bias, {all}),
                  read_optional(projection, {layer.width, layer.hidden})};
  }

  T* read(nb::handle tensor, std::initializer_list<int64_t> sizes) {
    View view;
    alive_.push_back(read_input(tensor, view));
    require(view.dtype == kDtypeOf<T>, "expected tensors of one dtype");
    require(std::equal(sizes.begin(), sizes.end(), view.sizes, view.sizes + view.ndim),
            "a tensor's shape does not suit the recurrent layer");
    for (int64_t d = view.ndim - 1, stride = 1; d >= 0; stride *= view.sizes[d--]) {
      require(view.sizes[d] == 1 || view.strides[d] == stride || view.numel() == 0,
              "expected contiguous tensors");
    }
    return reinterpret_cast<T*>(view.data);
  }
  T* read_optional(nb::handle tensor, std::initializer_list<int64_t> sizes) {
    return tensor.is_none() ? nullptr : read(tensor, sizes);
  }

  // Appends a new result. One that is not wanted is empty, and gives null.
  T* make(std::initializer_list<int64_t> sizes, bool is_wanted = true) {
    View view;
    view.dtype = kDtypeOf<T>;
    for (int64_t size : sizes) view.sizes[view.ndim++] = is_wanted ? size : 0;
    set_contiguous_strides(view);
    results.append(allocate(view));
    return is_wanted ? reinterpret_cast<T*>(view.data) : nullptr;
  }

  // Appends a copy of a state, or of its gradient, for which None stands for -0.
  T* make_state(nb::handle tensor, int64_t width, bool is_wanted = true) {
    const T* from = is_wanted ? read_optional(tensor, {batch, width}) : nullptr;
    T* to = make({batch, width}, is_wanted);
    if (to) from ? std::copy_n(from, batch * width, to) : std::fill_n(to, batch * width, T(-0.0));
    return to;
  }

  template <class Kernel>
  nb::tuple run(const Kernel& kernel) {
    run_kernel(static_cast<double>(rows) * all * (layer.width + 16), kernel);
    return nb::tuple(results);
  }

  Recurrence layer;
  Parameters<T> parameters;
  int64_t rows = 0, batch, all;
  nb::list results;

 private:
  std::vector<nb::object> alive_;
};

template <class Visit>
nb::tuple with_working_type(nb::handle weight, Visit visit) {
  return dtype_of(weight.attr("dtype")) == Dtype::float64 ? visit(0.0) : visit(0.0f);
}

nb::tuple forward(int cell, nb::list sizes, bool reverse, nb::handle dtype, nb::handle weight,
                  nb::handle bias, nb::handle projection, nb::handle gates, nb::handle first_h,
                  nb::handle first_c, bool keeps) {
  return with_working_type(weight, [&](auto zero) {
    using T = decltype(zero);
    Call<T> call(cell, sizes, reverse, dtype, weight, bias, projection);
    const Recurrence& layer = call.layer;
    require(first_c.is_none() != (layer.cell == Cell::lstm), "only an LSTM has two states");
    const T* input = call.read(gates, {call.rows, call.all});
    T* outputs = call.make({call.rows, layer.width});
    T* h = call.make_state(first_h, layer.width);
    T* c = call.make_state(first_c, layer.hidden, layer.cell == Cell::lstm);
    T* kept = call.make({call.rows, layer.kept_width()}, keeps);
    return call.run([&] { run_recurrence(layer, call.parameters, input, h, c, outputs, kept); });
  });
}

nb::tuple backward(int cell, nb::list sizes, bool reverse, nb::handle dtype, nb::handle weight,
                   nb::handle bias, nb::handle projection, nb::handle kept_values,
                   nb::handle d_outputs, nb::handle d_last_h, nb::handle d_last_c,
                   bool of_parameters) {
  return with_working_type(weight, [&](auto zero) {
    using T = decltype(zero);
    Call<T> call(cell, sizes, reverse, dtype, weight, bias, projection);
    const Recurrence& layer = call.layer;
    const T* kept = call.read(kept_values, {call.rows, layer.kept_width()});
    const T* dy = call.read_optional(d_outputs, {call.rows, layer.width});
    T* d_gates = call.make({call.rows, call.all});
    T* dh = call.make_state(d_last_h, layer.width);
    T* dc = call.make_state(d_last_c, layer.hidden, layer.cell == Cell::lstm);
    const Parameters<T> gradients = {
        call.make({call.all, layer.width}, of_parameters),
        call.make({call.all}, of_parameters && !bias.is_none()),
        call.make({layer.width, layer.hidden}, of_parameters && !projection.is_none())};
    return call.run([&] {
      differentiate_recurrence(layer, call.parameters, kept, dy, dh, dc, d_gates, gradients);
    });
  });
}

}  // namespace

void bind_recurrence(nb::module_& module) {
  const auto any = nb::arg();
  const auto optional = nb::arg().none();
  module.def("recurrence", forward, any, any, any, any, any, optional, optional, any, any, optional,
             any);
  module.def("recurrence_gradient", backward, any, any, any, any, any, optional, optional, any,
             optional, optional, optional, any);
}

}  // namespace samebits
