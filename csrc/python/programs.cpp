// Checks a program and its operands, broadcasts them, and lays out the results as PyTorch would.
#include "python/programs.h"

#include <algorithm>
#include <numeric>

#include "cpu/formulas/program.h"
#include "cpu/functions/functions.h"
#include "python/device_plan.h"

namespace samebits {
namespace {

int sources_needed(const Step& step) {
  if (step.opcode == Opcode::function && is_binary(step.function)) return 2;
  switch (step.opcode) {
#define SB_CASE(name, sources) \
  case Opcode::name: return sources;
    SB_OPCODES(SB_CASE)
#undef SB_CASE
    default: return 1;
  }
}

Program read_program(const nb::bytes& code, size_t operand_count) {
  require(operand_count <= kMaxOperands, "a formula has too many operands");
  Program program{};
  program.steps = static_cast<const Step*>(code.data());
  program.step_count = static_cast<int>(code.size() / sizeof(Step));
  program.operand_count = program.register_count = static_cast<int>(operand_count);
  bool valid = program.step_count > 0;
  for (int i = 0; valid && i < program.step_count; ++i) {
    const Step& step = program.steps[i];
    valid = step.target >= program.operand_count && step.target < kMaxRegisters &&
            step.result < kMaxResults;
    for (int k = 0; k < 3; ++k) {
      valid &= step.sources[k] < program.register_count &&
               (step.sources[k] >= 0 || k >= sources_needed(step));
    }
    program.register_count = std::max(program.register_count, step.target + 1);
    if (valid && step.result >= 0) program.results[step.result] = &step, ++program.result_count;
  }
  for (int i = 0; valid && i < program.result_count; ++i) {
    valid = i < kMaxResults && program.results[i];
  }
  require(valid && program.result_count > 0, "malformed program");
  return program;
}

bool is_number(nb::handle object) {
  return PyFloat_Check(object.ptr()) || PyLong_Check(object.ptr());
}

// A scalar is rounded once to float32, unless the result is float64.
double read_number(nb::handle object, bool as_float32) {
  if (PyFloat_Check(object.ptr())) {
    const double value = PyFloat_AS_DOUBLE(object.ptr());
    return as_float32 ? round_to_float32(value) : value;
  }
  const auto rounded = [&](auto value) {
    return as_float32 ? static_cast<float>(value) : static_cast<double>(value);
  };
  int64_t value = 0;
  if (PyBool_Check(object.ptr())) return object.is(Py_True);
  return nb::try_cast(object, value) ? rounded(value) : rounded(nb::cast<uint64_t>(object));
}

void broadcast_with(Shape& shape, const Shape& other) {
  if (other.ndim > shape.ndim) {
    std::copy_backward(shape.sizes, shape.sizes + shape.ndim, shape.sizes + other.ndim);
    std::fill_n(shape.sizes, other.ndim - shape.ndim, 1);
    shape.ndim = other.ndim;
  }
  for (int d = 0; d < other.ndim; ++d) {
    int64_t& size = shape.sizes[shape.ndim - other.ndim + d];
    require(size == other.sizes[d] || size == 1 || other.sizes[d] == 1,
            "the operands' shapes cannot be broadcast together");
    if (size == 1) size = other.sizes[d];
  }
}

// Dimensions from the outermost in memory to the innermost.
struct Order {
  int dims[kMaxDims];

  explicit Order(int ndim) { std::iota(dims, dims + ndim, 0); }

  void apply(View& view) const {
    int64_t sizes[kMaxDims], strides[kMaxDims];
    std::copy_n(view.sizes, view.ndim, sizes), std::copy_n(view.strides, view.ndim, strides);
    for (int d = 0; d < view.ndim; ++d) {
      view.sizes[d] = sizes[dims[d]], view.strides[d] = strides[dims[d]];
    }
  }

  void set_dense_strides(View& view) const {
    View permuted;
    permuted.ndim = view.ndim;
    for (int d = 0; d < view.ndim; ++d) permuted.sizes[d] = view.sizes[dims[d]];
    set_contiguous_strides(permuted);
    for (int d = 0; d < view.ndim; ++d) view.strides[dims[d]] = permuted.strides[d];
  }
};

// The first view with an opinion on two dimensions decides, as it does for PyTorch's own results,
// so that a later view() works where it would in stock.
Order memory_order(const View* const* views, int count, const Shape& shape) {
  const auto is_outside = [&](int a, int b) {
    for (int i = 0; i < count; ++i) {
      const int64_t stride_a = views[i]->strides[a], stride_b = views[i]->strides[b];
      if (stride_a == 0 || stride_b == 0) continue;
      if (stride_a != stride_b) return stride_a > stride_b ? 1 : -1;
      if (shape.sizes[a] > shape.sizes[b]) return 1;
    }
    return 0;
  };
  Order order(shape.ndim);
  for (int first = shape.ndim - 2; first >= 0; --first) {
    for (int moving = first, d = first + 1; d < shape.ndim; ++d) {
      const int verdict = is_outside(order.dims[d], order.dims[moving]);
      if (verdict < 0) break;
      if (verdict > 0) std::swap(order.dims[d], order.dims[moving]), moving = d;
    }
  }
  return order;
}

enum class Packing { dense, with_gaps, may_repeat };

Packing packing_of(const View& view) {
  Order order(view.ndim);
  std::sort(order.dims, order.dims + view.ndim,
            [&](int a, int b) { return view.strides[a] < view.strides[b]; });
  int64_t extent = 1;
  for (int k = 0; k < view.ndim; ++k) {
    const int d = order.dims[k];
    if (view.sizes[d] <= 1) continue;
    if (view.strides[d] < extent) return Packing::may_repeat;
    extent += (view.sizes[d] - 1) * view.strides[d];
  }
  return extent == view.numel() ? Packing::dense : Packing::with_gaps;
}

bool same_elements(const View& a, const View& b) {
  bool same = a.data == b.data && a.ndim == b.ndim && size_of(a.dtype) == size_of(b.dtype);
  for (int d = 0; same && d < a.ndim; ++d) {
    same = a.sizes[d] == b.sizes[d] && (a.sizes[d] == 1 || a.strides[d] == b.strides[d]);
  }
  return same;
}

// Whether an operand has to be copied before `out` is written. Raises where PyTorch does.
bool is_overwritten(const View& operand, const View& out) {
  if (!may_share_memory(operand, out)) return false;
  const Packing packing = packing_of(out);
  if (same_elements(operand, out)) return packing == Packing::may_repeat;
  require(packing != Packing::dense || packing_of(operand) != Packing::dense,
          "unsupported operation: some elements of the input tensor and the written-to tensor "
          "refer to a single memory location. Please clone() the tensor before performing the "
          "operation.");
  return true;
}

void require_writable(const View& out) {
  require(!repeats_elements(out),
          "unsupported operation: more than one element of the written-to tensor refers to a "
          "single memory location. Please clone() the tensor before performing the operation.");
}

nb::handle item(nb::handle one_or_tuple, int i) {
  if (!PyTuple_Check(one_or_tuple.ptr())) return one_or_tuple;
  require(i < PyTuple_GET_SIZE(one_or_tuple.ptr()), "expected one entry for each result");
  return PyTuple_GET_ITEM(one_or_tuple.ptr(), i);
}

// Gives the results, or a cpu.Declined. `outs` are ignored unless they have the results' shapes and
// dtypes. With a `plan`, tensors may be anywhere, and the results are left for a device to write.
nb::object run(nb::bytes code, nb::tuple operands, nb::handle dtypes, nb::handle outs,
               nb::handle dim, bool wide, DevicePlan* plan) {
  const Program program = read_program(code, operands.size());
  Job job;
  nb::object results[kMaxResults], copies[kMaxOperands];
  const View* tensors[kMaxOperands];
  int tensor_count = 0;
  Dtype common = Dtype::boolean;
  bool mixed = false, any_float = false, any_float64 = false;
  for (int i = 0; i < program.operand_count; ++i) {
    JobOperand& operand = job.operands[i];
    if (PyComplex_Check(operands[i].ptr())) unsupported("a complex number");
    any_float |= PyFloat_Check(operands[i].ptr());
    if ((operand.is_number = is_number(operands[i]))) continue;
    if (plan) {
      plan->read_operand(i, operands[i], operand.view);
    } else if (!read_view_if_on_cpu(operands[i], operand.view)) {
      return nb::borrow(declined.elsewhere);
    }
    copies[i] = align(operands[i], operand.view);
    broadcast_with(job.shape, operand.view);
    tensors[tensor_count++] = &operand.view;
    const Dtype dtype = operand.view.dtype;
    any_float |= is_float(dtype), any_float64 |= dtype == Dtype::float64;
    if (dtype == Dtype::boolean) continue;
    mixed |= common != Dtype::boolean && common != dtype;
    common = dtype;
  }
  if (dtypes.is_none() && !any_float) return nb::borrow(declined.integers);
  if (dtypes.is_none() && (mixed || !is_float(common))) return nb::borrow(declined.mixed);
  const auto result_dtype = [&](int i) {
    return dtypes.is_none() ? common : dtype_of(item(dtypes, i));
  };
  const bool float64 = is_float(result_dtype(0)) ? result_dtype(0) == Dtype::float64 : any_float64;
  job.wide = wide || float64;
  job.by_rows = !dim.is_none();
  job.in_order = false;

  const int ndim = job.shape.ndim;
  int row_dim = 0;
  job.row_dims = 1;
  if (PyTuple_Check(dim.ptr())) {
    job.row_dims = static_cast<int>(std::min<size_t>(nb::len(dim), kMaxDims + 1));
    require(!plan && 0 < job.row_dims && job.row_dims <= ndim, "expected the last dimensions");
    for (int d = 0; d < job.row_dims; ++d) {
      require(nb::cast<int64_t>(dim[d]) == d - job.row_dims, "expected the last dimensions");
    }
    row_dim = ndim - 1;
  } else if (job.by_rows) {
    const int64_t given = nb::cast<int64_t>(dim), dims = std::max(ndim, 1);
    if (given < -dims || given >= dims) throw nb::index_error("Dimension out of range");
    row_dim = static_cast<int>(given < 0 ? given + dims : given);
  }
  const auto result_size = [&](int i, int d) {
    const bool is_along = job.by_rows && row_dim - job.row_dims < d && d <= row_dim;
    return is_along && program.results[i]->per_row ? 1 : job.shape.sizes[d];
  };

  bool are_aligned = true;
  for (int i = 0; !outs.is_none() && i < program.result_count; ++i) {
    View& out = job.results[i];
    results[i] = nb::borrow(item(outs, i));
    if (plan) {
      plan->read_result(results[i], out);
    } else if (!read_view_if_on_cpu(results[i], out)) {
      return nb::borrow(declined.elsewhere);
    }
    require(is_float(out.dtype) || !is_float(result_dtype(i)),
            "a floating-point result can't be cast to the desired output type");
    bool fits = out.ndim == ndim;
    for (int d = 0; fits && d < ndim; ++d) fits = out.sizes[d] == result_size(i, d);
    if (!fits || out.dtype != result_dtype(i))
      return run(code, operands, dtypes, nb::none(), dim, wide, plan);
    require_writable(out);
    are_aligned &= is_aligned(out);
    job.in_order |= packing_of(out) == Packing::may_repeat;
    for (int k = 0; k < program.operand_count; ++k) {
      JobOperand& operand = job.operands[k];
      if (operand.is_number) continue;
      if (is_overwritten(operand.view, out) ||
          (plan && plan->must_keep(operand.view, out, program.results[i]->per_row))) {
        read_view_anywhere(copies[k] = operands[k].attr("clone")(), operand.view);
      }
    }
  }
  if (!are_aligned) {
    const nb::object fresh = run(code, operands, dtypes, nb::none(), dim, wide, nullptr);
    for (int i = 0; i < program.result_count; ++i) results[i].attr("copy_")(item(fresh, i));
    return nb::borrow(program.result_count == 1 ? item(outs, 0) : outs);
  }

  for (int i = 0; i < program.operand_count; ++i) {
    if (!job.operands[i].is_number) expand_to(job.operands[i].view, job.shape);
  }
  Order order(ndim);
  if (!job.by_rows && !job.in_order) {
    const View* out = job.results;
    order = outs.is_none() ? memory_order(tensors, tensor_count, job.shape)
                           : memory_order(&out, 1, job.shape);
  }
  for (int i = 0; outs.is_none() && i < program.result_count; ++i) {
    View& out = job.results[i];
    out.dtype = result_dtype(i), out.ndim = ndim;
    for (int d = 0; d < ndim; ++d) out.sizes[d] = result_size(i, d);
    order.set_dense_strides(out);
    results[i] = plan ? plan->allocate(out) : allocate(out);
  }

  if (job.by_rows && ndim > 0) {
    std::rotate(order.dims + row_dim, order.dims + row_dim + 1, order.dims + ndim);
    std::swap(job.shape.sizes[row_dim], job.shape.sizes[ndim - 1]);
  } else if (job.by_rows) {
    job.shape.sizes[job.shape.ndim++] = 1;
  }
  for (int i = 0; i < program.result_count; ++i) order.apply(job.results[i]);
  {
    const DefaultArithmetic arithmetic;
    for (int i = 0; i < program.operand_count; ++i) {
      JobOperand& operand = job.operands[i];
      if (operand.is_number) {
        operand.number = read_number(operands[i], !float64);
      } else {
        order.apply(operand.view);
      }
    }
  }
  double cost = 0;
  for (int i = 0; i < program.step_count; ++i) {
    cost += program.steps[i].opcode == Opcode::function ? 4 : 0.5;
  }
  if (plan) {
    plan->describe(program, job, copies);
  } else {
    run_kernel(cost * static_cast<double>(job.shape.numel()), [&] { run_program(program, job); });
  }

  if (program.result_count == 1) return results[0];
  nb::list list;
  for (int i = 0; i < program.result_count; ++i) list.append(results[i]);
  return nb::tuple(list);
}

// What `run` gives, and DevicePlan::launch.
nb::tuple plan_launch(nb::bytes code, nb::tuple operands, nb::handle dtypes, nb::handle outs,
                      nb::handle dim, bool wide, nb::handle allocator, bool keeps_operands) {
  DevicePlan plan(allocator, keeps_operands);
  const nb::object results = run(code, operands, dtypes, outs, dim, wide, &plan);
  return nb::make_tuple(results, plan.launch);
}

}  // namespace

void expand_to(View& view, const Shape& shape) {
  for (int d = shape.ndim - 1, own = view.ndim - 1; d >= 0; --d, --own) {
    view.strides[d] = own >= 0 && view.sizes[own] == shape.sizes[d] ? view.strides[own] : 0;
    view.sizes[d] = shape.sizes[d];
  }
  view.ndim = shape.ndim;
}

nb::object run_on_cpu(nb::bytes code, nb::tuple operands, nb::handle dtypes, nb::handle outs,
                      nb::handle dim, bool wide) {
  return run(std::move(code), std::move(operands), dtypes, outs, dim, wide, nullptr);
}

void bind_programs(nb::module_& module) {
  nb::list opcodes;
#define SB_NAME(name, sources) opcodes.append(#name);
  SB_OPCODES(SB_NAME)
#undef SB_NAME
  module.attr("opcodes") = opcodes;
  module.def("run_program", run_on_cpu, nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(),
             nb::arg().none(), nb::arg());
  module.def("set_declined", [](nb::handle kinds) {
    const auto member = [&](const char* name) { return nb::object(kinds.attr(name)).release(); };
    declined = {member("ELSEWHERE"), member("MIXED"), member("INTEGERS")};
  });
  module.def("word_of", word_of);
  module.def("plan_program", plan_launch, nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(),
             nb::arg().none(), nb::arg(), nb::arg(), nb::arg());
}

}  // namespace samebits
