// The checks and shape work of reductions, matrix products and running totals.
#include "cpu/sums/scan.h"
#include "python/sums/call.h"

namespace samebits {
namespace {

using namespace sums;
using DimSet = uint64_t;

DimSet read_dims(nb::handle dims, int ndim) {
  const nb::object items = nb::steal(PySequence_Tuple(dims.ptr()));
  if (!items.is_valid()) throw nb::python_error();
  DimSet set = 0;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items.ptr()); ++i) {
    const int dim = wrap_dim(integer_of(PyTuple_GET_ITEM(items.ptr(), i)), ndim);
    if (set >> dim & 1) {
      throw std::runtime_error("dim " + std::to_string(dim) +
                               " appears multiple times in the list of dims");
    }
    set |= DimSet{1} << dim;
  }
  return set;
}

// Broadcasts the first `count` of joint.ndim dimensions.
void join(const Shape& a, const Shape& b, int count, Shape& joint) {
  for (int d = 0; d < count; ++d) {
    const int64_t x = size_in(a, d, joint.ndim), y = size_in(b, d, joint.ndim);
    if (x != y && x != 1 && y != 1) refuse_shapes("the shapes do not broadcast", a, b);
    joint.sizes[d] = x == 1 ? y : x;
  }
}

// Sums over some dimensions of the shape that a and b broadcast to.
class Reduction : public Call {
 public:
  Reduction(bool only_plans, nb::handle a, nb::handle b, nb::handle dims, bool keepdim)
      : Call(only_plans), keepdim_(keepdim) {
    read_floats(a, kA);
    if (b.is_valid()) read_floats(b, kB);
    if (b.is_valid()) sums.term = Term::product;
    joint_.ndim = std::max(views[kA].ndim, views[kB].ndim);
    join(views[kA], views[kB], joint_.ndim, joint_);
    dims_ = read_dims(dims, joint_.ndim);
    View& out = views[kOut];
    for (int d = 0; d < joint_.ndim; ++d) {
      if (!reduces(d) || keepdim) out.sizes[out.ndim++] = reduces(d) ? 1 : joint_.sizes[d];
    }
  }

  const Shape& joint() const { return joint_; }

  nb::object finish(nb::handle dtype, nb::handle out = nb::none()) {
    nb::object result = make_result(dtype, out);
    for (int d = joint_.ndim - 1, kept = views[kOut].ndim; d >= 0; --d) {
      if (!reduces(d) || keepdim_) --kept;
      Axis axis = reduces(d) ? Axis{joint_.sizes[d], {}} : output_axis(kept);
      for (int role : {kA, kB, kPresent}) axis.step[role] = stride_in(views[role], d, joint_.ndim);
      (reduces(d) ? reduced : outputs).add_outer(axis);
    }
    return run(std::move(result));
  }

 private:
  bool reduces(int d) const { return dims_ >> d & 1; }

  Shape joint_;
  DimSet dims_;
  const bool keepdim_;
};

nb::object total(bool plans, nb::handle x, nb::handle dims, bool keepdim, nb::handle dtype,
                 nb::handle divisor) {
  Reduction call(plans, x, {}, dims, keepdim);
  call.read_divisor(divisor);
  return call.finish(dtype);
}

nb::object dot(bool plans, nb::handle a, nb::handle b, nb::handle dims, bool keepdim,
               nb::handle dtype, nb::handle bias, double alpha, double beta, nb::handle divisor,
               nb::handle present, nb::handle out) {
  Reduction call(plans, a, b, dims, keepdim);
  call.read_bias(bias, alpha, beta);
  call.read_divisor(divisor);
  call.read_present(present, call.joint());
  if (a.is(b) && present.is_none()) call.sums.term = Term::square;
  return call.finish(dtype, out);
}

nb::object norm(bool plans, nb::handle x, nb::handle dims, double order, bool keepdim,
                nb::handle dtype) {
  require(order == 1 || order == 2, "only norms of order 1 and 2 are exact sums");
  Reduction call(plans, x, {}, dims, keepdim);
  call.sums.term = order == 1 ? Term::magnitude : Term::square;
  call.sums.finish.root = order == 2;
  return call.finish(dtype);
}

nb::object variance(bool plans, nb::handle x, nb::handle dims, double correction, bool root,
                    bool keepdim, nb::handle dtype) {
  require(correction > -infinity(), "the correction is NaN or minus infinity");
  Reduction call(plans, x, {}, dims, keepdim);
  call.sums.is_variance = true;
  call.sums.correction = min(correction, 0x1p64);  // above any count
  call.sums.finish.root = root;
  return call.finish(dtype);
}

nb::object matmul(bool plans, nb::handle left, nb::handle right, nb::handle dtype, nb::handle bias,
                  double alpha, double beta, nb::handle present, nb::handle given) {
  Call call(plans);
  View &a = call[kA], &b = call[kB], &out = call[kOut];
  call.read_floats(left, kA);
  call.read_floats(right, kB);
  if (a.ndim < 2 || b.ndim < 2 || a.sizes[a.ndim - 1] != b.sizes[b.ndim - 2]) {
    refuse_shapes("the shapes cannot be multiplied", a, b);
  }
  const int ndim = out.ndim = std::max(a.ndim, b.ndim), row = ndim - 2, column = ndim - 1;
  join(a, b, row, out);
  out.sizes[row] = a.sizes[a.ndim - 2];
  out.sizes[column] = b.sizes[b.ndim - 1];
  call.sums.term = Term::product;
  call.read_bias(bias, alpha, beta);
  call.read_present(present, a);
  nb::object result = call.make_result(dtype, given);
  for (int d = column; d >= 0; --d) {
    Axis axis = call.output_axis(d);
    for (int role : {kA, kB, kPresent}) {
      if (d != (role == kB ? row : column)) axis.step[role] = stride_in(call[role], d, ndim);
    }
    call.outputs.add_outer(axis);
  }
  call.reduced.add_outer({a.sizes[a.ndim - 1],
                          {{stride_in(a, column, ndim), stride_in(b, row, ndim),
                            stride_in(call[kPresent], column, ndim)}}});
  return call.run(std::move(result));
}

nb::object running_total(bool plans, nb::handle input, int64_t dim, nb::handle dtype) {
  Call call(plans);
  View& x = call[kA];
  call.read_floats(input, kA);
  dim = wrap_dim(dim, x.ndim);
  copy_shape(x, call[kOut]);
  nb::object result = call.make_result(dtype, nb::none());
  Axis along = {1, {}};
  for (int d = x.ndim - 1; d >= 0; --d) {
    Axis axis = call.output_axis(d);
    axis.step[kA] = x.strides[d];
    d == dim ? static_cast<void>(along = axis) : call.outputs.add_outer(axis);
  }
  if (plans) return call.plan(call.outputs, along);
  run_kernel(4 * static_cast<double>(x.numel()), [&] {
    running_totals(call.sums.operands[kA], call.sums.operands[kOut], call.outputs, along);
  });
  return result;
}

}  // namespace

void bind_sums(nb::module_& module) {
  define(module, "total", total);
  define(module, "dot", dot);
  define(module, "matmul", matmul);
  define(module, "norm", norm);
  define(module, "variance", variance);
  define(module, "running_total", running_total);
}

}  // namespace samebits
