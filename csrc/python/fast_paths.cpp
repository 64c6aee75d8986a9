// The routines of primitives/fast_paths.py, which take a dispatcher call's arguments as they come.
// Each gives None, and has written nothing, unless it is sure to do what the op's implementation
// does.
#include <cmath>
#include <cstring>
#include <limits>

#include "cpu/formulas/cursor.h"
#include "python/programs.h"

namespace samebits {
namespace {

enum class Routine {
  formula,
  rows,
  integers,
  wrapping,
  count,
  copy,
  fill,
  negate,
  extreme,
  scalar,
  range
};

// Beyond so many elements, threads and vectors count for more than the cost of a call.
constexpr int64_t kSmall = 2048;

struct Call {
  nb::handle recipe, args, kwargs;

  bool has_scalars() const { return PyTuple_GET_ITEM(recipe.ptr(), 1) == Py_True; }
  bool in_place() const { return PyTuple_GET_ITEM(recipe.ptr(), 2) == Py_True; }
  nb::handle option(int i) const { return PyTuple_GET_ITEM(recipe.ptr(), i + 3); }
  bool flag(int i) const { return option(i).is(Py_True); }
  nb::handle operator[](Py_ssize_t i) const { return PyTuple_GET_ITEM(args.ptr(), i); }
  Py_ssize_t count() const { return PyTuple_GET_SIZE(args.ptr()); }
  Py_ssize_t keywords() const { return PyDict_GET_SIZE(kwargs.ptr()); }
  bool has_just(Py_ssize_t n) const { return count() == n && keywords() == 0; }
};

bool read_integer(nb::handle object, int64_t& value) {
  int overflow = 1;
  if (PyLong_Check(object.ptr())) value = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
  return !overflow;
}

// Integers only if a double holds them.
bool read_real(nb::handle object, double& value) {
  if (PyFloat_Check(object.ptr())) return value = PyFloat_AS_DOUBLE(object.ptr()), true;
  int64_t whole;
  if (!read_integer(object, whole)) return false;
  return value = static_cast<double>(whole), std::abs(value) < 0x1p53;
}

// Whether each stride passes all that lies within it, so that no two elements meet.
bool has_distinct_elements(const View& view) {
  for (int d = 0; d < view.ndim; ++d) {
    int64_t within = 0;
    for (int e = 0; e < view.ndim; ++e) {
      if (e != d && view.strides[e] <= view.strides[d]) {
        within += (view.sizes[e] - 1) * view.strides[e];
      }
    }
    if (view.sizes[d] > 1 && view.strides[d] <= within) return false;
  }
  return true;
}

bool read_small(nb::handle tensor, View& view) {
  return read_view_if_plain(tensor, view) && view.numel() > 0 && view.numel() <= kSmall;
}

bool read_small_destination(nb::handle tensor, View& view) {
  return read_small(tensor, view) && has_distinct_elements(view);
}

// Calls visit(T()) for the unsigned integer type of an element's size.
template <class Visit>
void with_word(Dtype dtype, Visit visit) {
  switch (size_of(dtype)) {
    case 1: return visit(uint8_t());
    case 2: return visit(uint16_t());
    case 4: return visit(uint32_t());
    default: return visit(uint64_t());
  }
}

// Calls visit(element, position) in logical order.
template <class T, class Visit>
void for_each(View& view, Visit visit) {
  coalesce(view);
  ViewCursor cursor;
  cursor.start(view, 0);
  cursor.take_runs(view.numel(), [&](char* address, int64_t done, int64_t run) {
    const int64_t stride = run_stride(view);
    for (int64_t i = 0; i < run; ++i) visit(reinterpret_cast<T*>(address)[i * stride], done + i);
  });
}

// A program that does not take its operands throws before it writes, or makes a new result.
nb::object try_program(nb::handle code, nb::tuple operands, nb::handle dtype, nb::handle out,
                       bool wide, nb::handle dim = nb::none()) {
  nb::object result;
  try {
    result = run_on_cpu(nb::borrow<nb::bytes>(code), operands, dtype, out, dim, wide);
  } catch (const std::runtime_error&) {  // nanobind's IndexError is one too
    return nb::none();
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_NotImplementedError)) throw;
    return nb::none();
  }
  const bool is_declined =
      result.is(declined.mixed) || result.is(declined.elsewhere) || result.is(declined.integers);
  return is_declined || !(out.is_none() || result.is(out)) ? nb::none() : result;
}

// A Scalar that no op rejects: neither a bool, nor finite but too large for some dtype.
bool is_modest(nb::handle object) {
  if (!PyFloat_Check(object.ptr()) && !PyLong_Check(object.ptr())) return true;
  double value;
  return !PyBool_Check(object.ptr()) && read_real(object, value) &&
         (!(std::abs(value) > 65504) || std::isinf(value));
}

bool is_tensor_of(nb::handle object, Dtype dtype) {
  PyObject* const x = object.ptr();
  return !PyFloat_Check(x) && !PyLong_Check(x) && !PyComplex_Check(x) && has_dtype(object, dtype);
}

bool is_bool(nb::handle object) {
  return PyBool_Check(object.ptr()) || is_tensor_of(object, Dtype::boolean);
}

nb::object formula(const Call& call) {
  const nb::handle code = call.option(0), names = call.option(2), defaults = call.option(3);
  const bool wide = call.flag(1), takes_bools = call.flag(4);
  const Py_ssize_t count = PyTuple_GET_SIZE(names.ptr());
  if (call.count() > count) return nb::none();
  nb::tuple operands = nb::borrow<nb::tuple>(call.args);
  Py_ssize_t unused = call.keywords();
  if (call.count() < count) {
    operands = nb::steal<nb::tuple>(PyTuple_New(count));
    if (!operands.is_valid()) throw nb::python_error();
    for (Py_ssize_t i = 0; i < count; ++i) {
      PyObject* const name = PyTuple_GET_ITEM(names.ptr(), i);
      PyObject* operand =
          i < call.count() ? call[i].ptr() : PyDict_GetItem(call.kwargs.ptr(), name);
      unused -= operand && i >= call.count();
      if (!operand && !(operand = PyDict_GetItem(defaults.ptr(), name))) return nb::none();
      PyTuple_SET_ITEM(operands.ptr(), i, Py_NewRef(operand));
    }
  }
  if (unused) return nb::none();
  for (const nb::handle operand : operands) {
    if (operand.is_none() || (call.has_scalars() && !is_modest(operand))) return nb::none();
    if (!takes_bools && is_bool(operand)) return nb::none();
  }
  if (!call.in_place()) return try_program(code, operands, nb::none(), nb::none(), wide);
  View out;
  if (!read_view_if_plain(call[0], out) || !has_distinct_elements(out)) return nb::none();
  return try_program(code, operands, nb::none(), call[0], wide);
}

nb::object rows(const Call& call) {
  if (!call.has_just(3) || !call[2].is(Py_False)) return nb::none();
  return try_program(call.option(0), nb::make_tuple(call[0]), nb::none(), nb::none(), false,
                     call[1]);
}

template <class T>
bool holds(int64_t value) {
  return value >= std::numeric_limits<T>::min() && value <= std::numeric_limits<T>::max();
}

bool is_integral(nb::handle object) {
  PyObject* const x = object.ptr();
  if (x == Py_None || PyLong_Check(x)) return true;
  if (PyList_Check(x)) return PyList_GET_SIZE(x) == 0 || PyLong_Check(PyList_GET_ITEM(x, 0));
  View view;
  return read_view_if_plain(object, view) && !is_float(view.dtype);
}

nb::object integers(const Call& call) {
  int64_t divisor;
  if (call.flag(0) && !(call.has_just(2) && read_integer(call[1], divisor) && divisor > 0 &&
                        holds<int32_t>(divisor))) {
    return nb::none();
  }
  for (Py_ssize_t i = 0; i < call.count(); ++i) {
    if (!is_integral(call[i])) return nb::none();
  }
  for (const auto [name, value] : nb::borrow<nb::dict>(call.kwargs)) {
    if (!is_integral(value) && !is_dtype(value, Dtype::int64)) return nb::none();
  }
  return nb::borrow(declined.integers);
}

template <class T>
bool write_everywhere(View& out, T value) {
  for_each<T>(out, [&](T& element, int64_t) { element = value; });
  return true;
}

bool write_number(View& out, nb::handle number) {
  double real;
  int64_t whole;
  switch (out.dtype) {
    case Dtype::float32:
      return read_real(number, real) && (std::abs(real) <= 0x1p127 || std::isinf(real)) &&
             write_everywhere(out, static_cast<float>(real));
    case Dtype::float64: return read_real(number, real) && write_everywhere(out, real);
    case Dtype::int64: return read_integer(number, whole) && write_everywhere(out, whole);
    case Dtype::int32:
      return read_integer(number, whole) && holds<int32_t>(whole) &&
             write_everywhere(out, static_cast<int32_t>(whole));
    case Dtype::boolean:
      return read_integer(number, whole) && holds<bool>(whole) &&
             write_everywhere(out, static_cast<uint8_t>(whole));
    default: return false;
  }
}

nb::object fill(const Call& call) {
  View out;
  const bool is_done =
      call.has_just(2) && read_small_destination(call[0], out) && write_number(out, call[1]);
  return is_done ? nb::borrow(call[0]) : nb::none();
}

// Reads a factory's options, and tells whether they ask for an ordinary tensor on the CPU. The
// recipe has the one value that each may have, and None for the dtype.
bool read_factory_dtype(const Call& call, nb::object& dtype) {
  dtype = nb::none();
  for (const auto [name, value] : nb::borrow<nb::dict>(call.kwargs)) {
    const nb::handle usual = PyDict_GetItem(call.option(0).ptr(), name.ptr());
    if (!usual.is_valid()) return false;
    if (usual.is_none()) {
      dtype = nb::borrow(value);
    } else if (!value.is_none() && !value.equal(usual)) {
      return false;
    }
  }
  return true;
}

nb::object scalar(const Call& call) {
  nb::object dtype;
  View out;
  if (call.count() != 1 || !read_factory_dtype(call, dtype) || !find_dtype(dtype, out.dtype)) {
    return nb::none();
  }
  const nb::object result = allocate(out);
  return write_number(out, call[0]) ? result : nb::none();
}

bool broadcasts_to(const Shape& from, const Shape& to) {
  bool fits = from.ndim <= to.ndim;
  for (int d = 1; fits && d <= from.ndim; ++d) {
    fits = from.sizes[from.ndim - d] == 1 || from.sizes[from.ndim - d] == to.sizes[to.ndim - d];
  }
  return fits;
}

template <class To, class From, class Convert>
void move_elements(View& out, View& source, Convert convert) {
  To values[kSmall];
  expand_to(source, out);
  for_each<From>(source, [&](From element, int64_t i) { values[i] = convert(element); });
  for_each<To>(out, [&](To& element, int64_t i) { element = values[i]; });
}

nb::object copy(const Call& call) {
  View out, source;
  if (!call.has_just(2) || !read_small_destination(call[0], out)) return nb::none();
  if (!read_view_if_plain(call[1], source)) {
    return write_number(out, call[1]) ? nb::borrow(call[0]) : nb::none();
  }
  if (!broadcasts_to(source, out) || may_share_memory(source, out)) return nb::none();
  if (source.dtype == out.dtype) {
    with_word(out.dtype, [&](auto word) {
      using Word = decltype(word);
      move_elements<Word, Word>(out, source, [](Word x) { return x; });
    });
    return nb::borrow(call[0]);
  }
  if (source.dtype == Dtype::boolean && out.dtype == Dtype::int64) {
    move_elements<int64_t, uint8_t>(out, source, [](uint8_t x) { return x != 0; });
    return nb::borrow(call[0]);
  }
  // Other sources would round twice on their way to 16 bits.
  const bool rounds_once = source.dtype == Dtype::float32 || size_of(source.dtype) < 4 ||
                           !is_float(out.dtype) || size_of(out.dtype) > 2;
  if (!rounds_once || out.dtype == Dtype::boolean ||
      !(is_float(out.dtype) || is_float(source.dtype))) {
    return nb::none();
  }
  return try_program(call.option(0), nb::make_tuple(call[1]), torch_dtype(out.dtype), call[0],
                     false);
}

// Whether a fresh result of its shape would have its strides.
bool is_contiguous(const View& view) {
  View fresh = view;
  set_contiguous_strides(fresh);
  return std::equal(view.strides, view.strides + view.ndim, fresh.strides);
}

// x + y, x - y or x * y for a contiguous int64 tensor, and a number or another of its shape.
nb::object wrapping(const Call& call) {
  View x, y;
  int64_t number = 0;
  if (!call.has_just(2) || !is_tensor_of(call[0], Dtype::int64) || !read_small(call[0], x))
    return nb::none();
  const bool is_number = PyLong_CheckExact(call[1].ptr()) && read_integer(call[1], number);
  if (!is_number && !(read_small(call[1], y) && y.dtype == x.dtype && is_contiguous(y) &&
                      std::equal(x.sizes, x.sizes + x.ndim, y.sizes, y.sizes + y.ndim))) {
    return nb::none();
  }
  const bool in_place = call.in_place();
  if (!is_contiguous(x) || (in_place && !is_number && may_share_memory(x, y))) return nb::none();
  View out = x;
  const nb::object result = in_place ? nb::borrow(call[0]) : allocate(out);
  const auto word = [](const View& view, int64_t i) {
    return reinterpret_cast<uint64_t*>(view.data)[i];
  };
  const char sign = *nb::borrow<nb::str>(call.option(0)).c_str();
  for_each<uint64_t>(out, [&](uint64_t& element, int64_t i) {
    const uint64_t a = word(x, i), b = is_number ? number : word(y, i);
    element = sign == '+' ? a + b : sign == '-' ? a - b : a * b;
  });
  return result;
}

template <class T>
nb::object tensor_of(T value, Dtype dtype) {
  View out;
  out.dtype = dtype;
  nb::object result = allocate(out);
  std::memcpy(out.data, &value, sizeof value);
  return result;
}

// The sum of all the elements of a bool or int64 tensor.
nb::object count(const Call& call) {
  View x;
  if (!call.has_just(1) || !read_small(call[0], x)) return nb::none();
  uint64_t total = 0;
  if (x.dtype == Dtype::boolean) {
    for_each<uint8_t>(x, [&](uint8_t term, int64_t) { total += term != 0; });
  } else if (x.dtype == Dtype::int64) {
    for_each<uint64_t>(x, [&](uint64_t term, int64_t) { total += term; });
  } else {
    return nb::none();
  }
  return tensor_of(total, Dtype::int64);
}

nb::object negate(const Call& call) {
  View x;
  if (!call.has_just(1) || !read_small(call[0], x) || !is_float(x.dtype) || !is_contiguous(x)) {
    return nb::none();
  }
  View out = x;
  const nb::object result = call.in_place() ? nb::borrow(call[0]) : allocate(out);
  with_word(x.dtype, [&](auto word) {
    using Word = decltype(word);
    constexpr Word kSign = Word{1} << (8 * sizeof(Word) - 1);
    move_elements<Word, Word>(out, x, [](Word bits) { return static_cast<Word>(bits ^ kSign); });
  });
  return result;
}

// NaN wins, and of equal values the first.
template <class T>
nb::object extreme_of(View& x, bool largest) {
  T best = *reinterpret_cast<const T*>(x.data);
  for_each<T>(x, [&](T value, int64_t) {
    if (best == best && !(largest ? value <= best : value >= best)) best = value;
  });
  return tensor_of(best, x.dtype);
}

nb::object extreme(const Call& call) {
  View x;
  if (!call.has_just(1) || !read_small(call[0], x)) return nb::none();
  switch (x.dtype) {
    case Dtype::float32: return extreme_of<float>(x, call.flag(0));
    case Dtype::float64: return extreme_of<double>(x, call.flag(0));
    case Dtype::int64: return extreme_of<int64_t>(x, call.flag(0));
    default: return nb::none();
  }
}

// Whole bounds below 2^24 make every value exact, in each of the three dtypes.
nb::object range(const Call& call) {
  double bounds[] = {0, 0, 1};
  bool are_integers = true;
  if (call.count() < 1 || call.count() > 3) return nb::none();
  for (Py_ssize_t i = 0; i < call.count(); ++i) {
    double& bound = bounds[call.count() == 1 ? 1 : i];
    if (PyBool_Check(call[i].ptr()) || !read_real(call[i], bound)) return nb::none();
    if (!(std::abs(bound) < 0x1p24) || bound != std::trunc(bound)) return nb::none();
    if (bound == 0 && std::signbit(bound)) return nb::none();
    are_integers &= PyLong_Check(call[i].ptr());
  }
  const auto [start, end, step] = bounds;
  const double count = std::ceil((end - start) / step);
  if (step == 0 || count < 1 || count > kSmall) return nb::none();

  nb::object dtype;
  if (!read_factory_dtype(call, dtype)) return nb::none();
  if (dtype.is_none())
    dtype = are_integers ? nb::borrow(torch_dtype(Dtype::int64)) : call.option(1)();

  const auto made = [&, start = start, step = step](auto zero, Dtype code) {
    using T = decltype(zero);
    View out;
    out.dtype = code, out.ndim = 1, out.sizes[0] = static_cast<int64_t>(count), out.strides[0] = 1;
    nb::object result = allocate(out);
    for_each<T>(
        out, [&](T& x, int64_t i) { x = static_cast<T>(start + static_cast<double>(i) * step); });
    return result;
  };
  if (is_dtype(dtype, Dtype::int64)) return made(int64_t(), Dtype::int64);
  if (is_dtype(dtype, Dtype::float32)) return made(float(), Dtype::float32);
  return is_dtype(dtype, Dtype::float64) ? made(double(), Dtype::float64) : nb::none();
}

nb::object attempt(const Call& call) {
  switch (static_cast<Routine>(PyLong_AsLong(PyTuple_GET_ITEM(call.recipe.ptr(), 0)))) {
    case Routine::formula: return formula(call);
    case Routine::rows: return rows(call);
    case Routine::integers: return integers(call);
    case Routine::wrapping: return wrapping(call);
    case Routine::count: return count(call);
    case Routine::copy: return copy(call);
    case Routine::fill: return fill(call);
    case Routine::negate: return negate(call);
    case Routine::extreme: return extreme(call);
    case Routine::scalar: return scalar(call);
    case Routine::range: return range(call);
  }
  throw std::runtime_error("unknown routine");
}

// The caller has seen that all tensors are on the CPU, and that the floating-point mode is default.
nb::object run_fast_path(nb::tuple recipes, nb::tuple args, nb::dict kwargs) {
  for (const nb::handle recipe : recipes) {
    nb::object result = attempt({recipe, args, kwargs});
    if (!result.is_none()) return result;
  }
  return nb::none();
}

}  // namespace

void bind_fast_paths(nb::module_& module) { module.def("run_fast_path", run_fast_path); }

}  // namespace samebits
