// Routines that loop over a few elements by themselves.
#include <cstring>

#include "cpu/formulas/cursor.h"
#include "python/fast_paths/routines.h"

namespace samebits::fast_paths {
namespace {

// Beyond so many elements, threads and vectors count for more than the cost of a call.
constexpr int64_t kSmall = 2048;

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
      return read_real(number, real) && (real == 0 || real == 1) &&
             write_everywhere(out, static_cast<uint8_t>(real));
    default: return false;
  }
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

// Whether a fresh result of its shape would have its strides.
bool is_contiguous(const View& view) {
  View fresh = view;
  set_contiguous_strides(fresh);
  return std::equal(view.strides, view.strides + view.ndim, fresh.strides);
}

template <class T>
nb::object tensor_of(T value, Dtype dtype) {
  View out;
  out.dtype = dtype;
  nb::object result = allocate(out);
  std::memcpy(out.data, &value, sizeof value);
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

}  // namespace

nb::object fill(const Call& call) {
  View out;
  const bool is_done =
      call.has_just(2) && read_small_destination(call[0], out) && write_number(out, call[1]);
  return is_done ? nb::borrow(call[0]) : nb::none();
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

// x + y, x - y or x * y for a contiguous int64 tensor, and a number or another of its shape.
// Python's x % y or x // y (whose sign is '/'), for a positive number.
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
  const char sign = *nb::borrow<nb::str>(call.option(0)).c_str();
  const bool in_place = call.in_place(), divides = sign == '%' || sign == '/';
  if (divides && number <= 0) return nb::none();
  if (!is_contiguous(x) || (in_place && !is_number && may_share_memory(x, y))) return nb::none();
  View out = x;
  const nb::object result = in_place ? nb::borrow(call[0]) : allocate(out);
  const auto word = [](const View& view, int64_t i) {
    return reinterpret_cast<uint64_t*>(view.data)[i];
  };
  for_each<uint64_t>(out, [&](uint64_t& element, int64_t i) {
    const uint64_t a = word(x, i), b = is_number ? number : word(y, i);
    if (divides) {
      const int64_t quotient = static_cast<int64_t>(a) / number, rest = a - quotient * b;
      element = sign == '/' ? quotient - (rest < 0) : rest + (rest < 0) * number;
      return;
    }
    element = sign == '+' ? a + b : sign == '-' ? a - b : a * b;
  });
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

}  // namespace samebits::fast_paths
