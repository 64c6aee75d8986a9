// Lets Python code revise the results of functions and operators that are written in C.
//
// The objects stay the same and only their entry points change. So a name that was imported
// earlier follows, and TorchScript and Dynamo, which know functions by identity, still know them.
// A function's hash is made of its `ml_meth`, which therefore stays too.
#include <nanobind/stl/string_view.h>

#include <unordered_map>

#include "cpu/functions/functions.h"
#include "python/tensor.h"

namespace samebits {
namespace {

constexpr int kNoFunction = -1;

// The arguments are rounded to T first.
template <class T = double>
T evaluate_number(int function, double first, double second) {
  const DefaultArithmetic arithmetic;
  Tally tally;
  T x = static_cast<T>(first), y = static_cast<T>(second), result;
  evaluate<T>(function, &x, &y, &result, 1, kDtypeOf<T>, tally);
  tally = {};  // the counts are of ops
  return result;
}

// NumPy's scalar, which holds its value as Python's float does.
PyTypeObject* float32_type;
struct Float32Scalar {
  PyObject head;
  float value;
};
float float32_of(PyObject* scalar) { return reinterpret_cast<Float32Scalar*>(scalar)->value; }

// Runs no Python code, and fails for an integer that no double holds.
bool read_number(PyObject* object, double& value) {
  if (PyFloat_Check(object)) return value = PyFloat_AS_DOUBLE(object), true;
  if (Py_IS_TYPE(object, float32_type)) return value = float32_of(object), true;
  if (!PyLong_Check(object)) return false;
  value = PyLong_AsDouble(object);
  if (value != -1 || !PyErr_Occurred()) return true;
  return PyErr_Clear(), false;
}

// The C library is nearly always right, and then Python need not be asked.
bool is_correctly_rounded(PyObject* result, int function, PyObject* const* args, Py_ssize_t count) {
  double x, y = 0;
  if (function == kNoFunction || count != 1 + is_binary(function)) return false;
  if (!read_number(args[0], x) || (count == 2 && !read_number(args[1], y))) return false;
  if (Py_IS_TYPE(result, float32_type)) {
    return float32_of(result) == evaluate_number<float>(function, x, y);
  }
  return PyFloat_Check(result) && PyFloat_AS_DOUBLE(result) == evaluate_number(function, x, y);
}

// Others share the built-in types, but must not run this one's objects.
bool is_main_interpreter() { return PyInterpreterState_Get() == PyInterpreterState_Main(); }

// Takes the reference to `result`, and gives revise(result, *args, **keywords).
PyObject* revised(PyObject* result, PyObject* revise, int function, PyObject* const* args,
                  Py_ssize_t count, PyObject* keywords) {
  if (!result || !is_main_interpreter()) return result;
  nb::object given = nb::steal(result);
  try {
    if (is_correctly_rounded(result, function, args, count)) return given.release().ptr();
  } catch (nb::python_error& error) {  // from the last tier
    return error.restore(), nullptr;
  } catch (const std::exception& error) {
    return PyErr_SetString(PyExc_RuntimeError, error.what()), nullptr;
  }
  const nb::object bound = nb::steal(PyMethod_New(revise, result));
  return bound.is_valid() ? PyObject_Vectorcall(bound.ptr(), args, count, keywords) : nullptr;
}

// Records and their references are kept for good: another thread may be in the middle of a call.
struct Callable {
  PyObject *original, *revise;
  int function;
  vectorcallfunc entry;
  PyMethodDef *definition, opaque_definition;
};
auto& callables = *new std::unordered_map<PyObject*, Callable>;

PyObject* call(PyObject* target, PyObject* const* args, size_t flagged_count, PyObject* keywords) {
  const Callable& callable = callables.find(target)->second;
  return revised(PyObject_Vectorcall(callable.original, args, flagged_count, keywords),
                 callable.revise, callable.function, args, PyVectorcall_NARGS(flagged_count),
                 keywords);
}

Callable& record_of(nb::handle target) {
  PyObject* const object = target.ptr();
  if (const auto found = callables.find(object); found != callables.end()) return found->second;
  require(PyCFunction_CheckExact(object), "expected a built-in function");
  const auto* function = reinterpret_cast<PyCFunctionObject*>(object);
  PyMethodDef* const definition = function->m_ml;
  PyObject* const original = PyCFunction_NewEx(definition, function->m_self, function->m_module);
  if (!original) throw nb::python_error();
  Callable callable = {original,   nullptr,    kNoFunction, function->vectorcall,
                       definition, *definition};
  // The interpreter goes straight to `ml_meth` where the flags name a convention that it knows.
  callable.opaque_definition.ml_flags &= METH_STATIC;
  return callables[target.inc_ref().ptr()] = callable;
}

// None in place of `revise` gives the target back as it was.
void revise_calls(nb::handle target, nb::handle revise, int function) {
  Callable& callable = record_of(target);
  const bool is_on = !revise.is_none();
  if (is_on && revise.ptr() != callable.revise) callable.revise = revise.inc_ref().ptr();
  callable.function = function;
  auto* const object = reinterpret_cast<PyCFunctionObject*>(target.ptr());
  object->vectorcall = is_on ? call : callable.entry;
  object->m_ml = is_on ? &callable.opaque_definition : callable.definition;
}

nb::object subclasses_of(nb::handle type) {
  return nb::handle(&PyType_Type).attr("__subclasses__")(type);
}

struct Constructor {
  newfunc original;
  PyObject* revise;
};
auto& constructors = *new std::unordered_map<PyTypeObject*, Constructor>;

PyObject* construct(PyTypeObject* type, PyObject* args, PyObject* keywords) {
  PyTypeObject* base = type;  // from which `type` has the slot
  while (!constructors.count(base)) base = base->tp_base;
  const Constructor& constructor = constructors.find(base)->second;
  PyObject* const result = constructor.original(type, args, keywords);
  if (!result || !is_main_interpreter()) return result;
  const nb::object given = nb::steal(result);
  const nb::object bound = nb::steal(PyMethod_New(constructor.revise, result));
  return bound.is_valid() ? PyObject_Call(bound.ptr(), args, keywords) : nullptr;
}

// Subclasses hold copies of the slot. One with a `__new__` of its own reaches its base's.
void replace_constructor(nb::handle type, newfunc from, newfunc to) {
  newfunc& slot = reinterpret_cast<PyTypeObject*>(type.ptr())->tp_new;
  if (slot == from) slot = to;
  for (const nb::handle subclass : subclasses_of(type)) replace_constructor(subclass, from, to);
}

void revise_instances(nb::type_object target, nb::handle revise) {
  auto* const type = reinterpret_cast<PyTypeObject*>(target.ptr());
  require(type->tp_new != nullptr, "expected a class that has instances");
  const auto [found, is_new] = constructors.insert({type, {type->tp_new, nullptr}});
  if (is_new) target.inc_ref();
  Constructor& record = found->second;
  if (revise.is_none()) return replace_constructor(target, construct, record.original);
  if (revise.ptr() != record.revise) record.revise = revise.inc_ref().ptr();
  replace_constructor(target, record.original, construct);
}

// A slot is not told for which type it runs, so each type has a function of its own.
struct Power {
  PyTypeObject* type;
  ternaryfunc original;
  PyObject* revise;
};
Power powers[4];

template <int kIndex>
PyObject* power(PyObject* x, PyObject* y, PyObject* modulus) {
  static const int function = function_code("pow");
  PyObject* const result = powers[kIndex].original(x, y, modulus);
  if (!result) return nullptr;
  const bool is_own_float = Py_IS_TYPE(result, powers[kIndex].type) && !PyIndex_Check(result);
  if (!PyFloat_Check(result) && !is_own_float) return result;
  PyObject* const args[] = {x, y};
  return revised(result, powers[kIndex].revise, function, args, 2, nullptr);
}
constexpr ternaryfunc kPowerSlots[] = {power<0>, power<1>, power<2>, power<3>};

// Subclasses hold copies of the slot, and `__pow__` and `__rpow__` do too.
void replace_power(nb::handle type, ternaryfunc from, ternaryfunc to) {
  PyNumberMethods* const slots = reinterpret_cast<PyTypeObject*>(type.ptr())->tp_as_number;
  if (slots->nb_power == from) slots->nb_power = to;
  for (const char* name : {"__pow__", "__rpow__"}) {
    const nb::object method = type.attr(name);
    if (!Py_IS_TYPE(method.ptr(), &PyWrapperDescr_Type)) continue;
    void*& wrapped = reinterpret_cast<PyWrapperDescrObject*>(method.ptr())->d_wrapped;
    if (wrapped == reinterpret_cast<void*>(from)) wrapped = reinterpret_cast<void*>(to);
  }
  for (const nb::handle subclass : subclasses_of(type)) replace_power(subclass, from, to);
}

void revise_powers(nb::type_object target, nb::handle revise) {
  auto* const type = reinterpret_cast<PyTypeObject*>(target.ptr());
  require(type->tp_as_number && type->tp_as_number->nb_power, "expected a type that has powers");
  size_t index = 0;
  while (index < std::size(powers) && powers[index].type && powers[index].type != type) ++index;
  require(index < std::size(powers), "no slot is left for another type's powers");
  if (std::string_view(type->tp_name) == "numpy.float32") float32_type = type;
  Power& record = powers[index];
  if (!record.type) record = {type, type->tp_as_number->nb_power, nullptr};
  if (revise.is_none()) return replace_power(target, kPowerSlots[index], record.original);
  if (revise.ptr() != record.revise) record.revise = revise.inc_ref().ptr();
  replace_power(target, record.original, kPowerSlots[index]);
}

// Whether PyTorch may store this wrongly. Its way leads through double, and to a `narrow` dtype
// through float too, where a tie of 11 bits or fewer ends in 12 zeros. Its range check for integer
// dtypes lets 2^63 and 2^64 pass.
bool may_be_stored_wrongly(PyObject* object, bool narrow) {
  if (PyFloat_Check(object)) {
    const double x = PyFloat_AS_DOUBLE(object);
    if (!narrow) return x == 0x1p63 || x == 0x1p64;
    const auto rounded = static_cast<float>(x);
    return rounded != x && (to_bits(rounded) & 0xfff) == 0;
  }
  if (!PyLong_Check(object)) return true;
  int overflow;
  const long long n = PyLong_AsLongLongAndOverflow(object, &overflow);
  const long long limit = 1LL << (narrow ? 24 : 53);
  return overflow || n > limit || n < -limit;
}

// Nested lists and tuples with `mend` applied to each such entry: `data` itself if it gave
// them all back.
nb::object mend_numbers(nb::handle data, bool narrow, nb::handle mend, int depth) {
  constexpr int kDeepest = 128;  // as in PyTorch's constructors
  PyObject* const object = data.ptr();
  if (!PyList_Check(object) && !PyTuple_Check(object)) {
    return may_be_stored_wrongly(object, narrow) ? mend(data) : nb::borrow(data);
  }
  require(depth < kDeepest, "too many dimensions");
  nb::object result = nb::borrow(data);
  for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(object); ++i) {
    const nb::object entry = nb::borrow(PySequence_Fast_GET_ITEM(object, i));
    const nb::object mended = mend_numbers(entry, narrow, mend, depth + 1);
    if (mended.is(entry)) continue;
    if (result.is(data)) result = nb::handle(&PyList_Type)(data);
    result[nb::int_(i)] = mended;
  }
  return result;
}

}  // namespace

void bind_revision(nb::module_& module) {
  module.def("evaluate_number", [](std::string_view name, double x, double y) {
    return evaluate_number(function_code(name), x, y);
  });
  module.def(
      "revise_calls",
      [](nb::handle target, nb::handle revise, std::string_view function) {
        revise_calls(target, revise, function.empty() ? kNoFunction : function_code(function));
      },
      nb::arg("target"), nb::arg("revise").none(), nb::arg("function") = "");
  module.def("revise_instances", revise_instances, nb::arg("type"), nb::arg("revise").none());
  module.def("revise_powers", revise_powers, nb::arg("type"), nb::arg("revise").none());
  module.def("unrevised", [](nb::handle target) { return nb::borrow(record_of(target).original); });
  module.def(
      "mend_numbers",
      [](nb::handle data, bool narrow, nb::handle mend) {
        return mend_numbers(data, narrow, mend, 0);
      },
      nb::arg("data").none(), nb::arg("narrow"), nb::arg("mend"));
}

}  // namespace samebits
