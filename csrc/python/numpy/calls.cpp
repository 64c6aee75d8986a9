// Replaces NumPy's functions and methods that are written in C.
//
// Only the entry point in their definition changes. So names that were imported earlier follow, as
// do methods that are bound already, and those of subclasses.
#include <nanobind/stl/string_view.h>

#include <array>

#include "python/numpy/arrays.h"
#include "python/numpy/switch.h"

namespace samebits::numpy {
namespace {

// Records and their references are kept for good: another thread may be in the middle of a call.
struct Record {
  PyMethodDef *definition, stock;
  PyObject *original, *replacement;
  bool is_method;
  Pairing pairing;
};
constexpr int kMostCalls = 24;
Record records[kMostCalls];

// `operands` has the positional arguments, and is null if there are others. `call_stock` passes
// all of them on, and `call` gives them to any callable.
template <class CallStock, class Call>
PyObject* dispatch(const Record& record, PyObject* self, PyObject* const* operands,
                   Py_ssize_t count, const CallStock& call_stock, const Call& call) {
  return run_call([&]() -> PyObject* {
    if (!record.replacement || uses_stock()) return call_stock();
    if (record.pairing != Pairing::none && operands && count + record.is_method == 2) {
      PyObject *const a = record.is_method ? self : operands[0], *const b = operands[count - 1];
      if (are_integers(a, b)) return call_stock();
      nb::object result = plain_product(record.pairing, a, b);
      if (result.is_valid()) return result.release().ptr();
    }
    if (!record.is_method) return call(record.replacement);
    // No destructor may release it: Python can end a daemon thread in the middle of the call.
    PyObject* const bound = PyMethod_New(record.replacement, self);
    PyObject* const result = bound ? call(bound) : nullptr;
    Py_XDECREF(bound);
    return result;
  });
}

template <class To, class From>
To cast_function(From function) {
  return reinterpret_cast<To>(reinterpret_cast<void (*)()>(function));
}

SB_OUTLINE PyObject* with_vector(const Record& record, PyObject* self, PyObject* const* args,
                                 Py_ssize_t count, PyObject* keywords) {
  using Plain = PyObject* (*)(PyObject*, PyObject* const*, Py_ssize_t);
  using Full = PyObject* (*)(PyObject*, PyObject* const*, Py_ssize_t, PyObject*);
  const PyMethodDef& stock = record.stock;
  const auto call_stock = [&] {
    return stock.ml_flags & METH_KEYWORDS
               ? cast_function<Full>(stock.ml_meth)(self, args, count, keywords)
               : cast_function<Plain>(stock.ml_meth)(self, args, count);
  };
  return dispatch(record, self, keywords ? nullptr : args, count, call_stock,
                  [&](PyObject* to) { return PyObject_Vectorcall(to, args, count, keywords); });
}

SB_OUTLINE PyObject* with_tuple(const Record& record, PyObject* self, PyObject* args,
                                PyObject* keywords) {
  const PyMethodDef& stock = record.stock;
  const auto call_stock = [&] {
    return stock.ml_flags & METH_KEYWORDS
               ? cast_function<PyCFunctionWithKeywords>(stock.ml_meth)(self, args, keywords)
               : stock.ml_meth(self, args);
  };
  const bool has_keywords = keywords && PyDict_GET_SIZE(keywords) > 0;
  return dispatch(record, self, has_keywords ? nullptr : PySequence_Fast_ITEMS(args),
                  PyTuple_GET_SIZE(args), call_stock,
                  [&](PyObject* to) { return PyObject_Call(to, args, keywords); });
}

// An entry point is not told for which definition it runs, so each has functions of its own. Null
// for a calling convention that none of our targets has.
template <size_t kIndex>
PyCFunction entry_point(int flags) {
  using O = PyObject*;
  switch (flags) {
    case METH_VARARGS:
      return [](O self, O args) { return with_tuple(records[kIndex], self, args, nullptr); };
    case METH_VARARGS | METH_KEYWORDS:
      return cast_function<PyCFunction>(+[](O self, O args, O keywords) {
        return with_tuple(records[kIndex], self, args, keywords);
      });
    case METH_FASTCALL:
      return cast_function<PyCFunction>(+[](O self, const O* args, Py_ssize_t count) {
        return with_vector(records[kIndex], self, args, count, nullptr);
      });
    case METH_FASTCALL | METH_KEYWORDS:
      return cast_function<PyCFunction>(+[](O self, const O* args, Py_ssize_t count, O keywords) {
        return with_vector(records[kIndex], self, args, count, keywords);
      });
    default: return nullptr;
  }
}

template <size_t... kIndex>
constexpr std::array<PyCFunction (*)(int), kMostCalls> points_for(std::index_sequence<kIndex...>) {
  return {entry_point<kIndex>...};
}
constexpr auto kEntryPoints = points_for(std::make_index_sequence<kMostCalls>());

Pairing pairing_named(std::string_view name) {
  if (name == "dot") return Pairing::dot;
  return name == "inner" ? Pairing::inner : name == "vdot" ? Pairing::vdot : Pairing::none;
}

size_t index_of(nb::handle target) {
  PyObject* const object = target.ptr();
  const bool is_method = Py_IS_TYPE(object, &PyMethodDescr_Type);
  require(is_method || PyCFunction_CheckExact(object), "expected a built-in function or method");
  const auto* method = reinterpret_cast<PyMethodDescrObject*>(object);
  const auto* function = reinterpret_cast<PyCFunctionObject*>(object);
  PyMethodDef* const definition = is_method ? method->d_method : function->m_ml;
  size_t index = 0;
  for (; index < kMostCalls && records[index].definition; ++index) {
    if (records[index].definition == definition) return index;
  }
  require(index < kMostCalls, "no slot is left for another function");
  require(kEntryPoints[index](definition->ml_flags), "its calling convention is new to samebits");
  Record& record = records[index];
  record = {nullptr, *definition, nullptr, nullptr, is_method, pairing_named(definition->ml_name)};
  record.original = is_method
                        ? PyDescr_NewMethod(method->d_common.d_type, &record.stock)
                        : PyCFunction_NewEx(&record.stock, function->m_self, function->m_module);
  if (!record.original) throw nb::python_error();
  record.definition = definition;
  return index;
}

// Without a replacement, the target only gives the loops that it reaches one state.
void switch_call(nb::handle target, nb::handle replacement, bool is_on) {
  api();
  const size_t index = index_of(target);
  Record& record = records[index];
  if (!replacement.is_none() && replacement.ptr() != record.replacement) {
    record.replacement = replacement.inc_ref().ptr();
  }
  record.definition->ml_meth =
      is_on ? kEntryPoints[index](record.stock.ml_flags) : record.stock.ml_meth;
}

}  // namespace

void bind_calls(nb::module_& module) {
  module.def("switch_call", switch_call, nb::arg(), nb::arg().none(), nb::arg());
  module.def("unreplaced",
             [](nb::handle target) { return nb::borrow(records[index_of(target)].original); });
}

}  // namespace samebits::numpy
