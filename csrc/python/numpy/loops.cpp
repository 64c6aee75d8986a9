// Puts our loops into NumPy's ufuncs, which stay the objects that programs have imported.
#include <nanobind/stl/string_view.h>

#include <array>
#include <optional>
#include <string>
#include <unordered_map>

#include "cpu/numpy/contraction.h"
#include "cpu/numpy/elementwise.h"
#include "cpu/numpy/exceptions.h"
#include "python/numpy/switch.h"

namespace samebits::numpy {
namespace {

// A product of two operands, with its core dimensions named as in einsum.
struct Product {
  std::string labels[3];  // each starts with that of the outer loop
  std::string order;      // in which NumPy lists their sizes: as they first appear
  Element element;
  bool conjugates;

  // As in "nk,km,nm". A star in front conjugates the first operand.
  Product(std::string_view subscripts, Element element)
      : labels{"#", "#", "#"}, order("#"), element(element), conjugates(subscripts[0] == '*') {
    int operand = 0;
    for (const char label : subscripts.substr(conjugates)) {
      require(operand < 3 && labels[operand].size() <= 3, "expected vectors or matrices");
      if (label == ',') {
        ++operand;
        continue;
      }
      labels[operand] += label;
      if (order.find(label) == std::string::npos) order += label;
    }
  }

  bool compute(const LoopCall& call) const {
    Contraction sums(element);
    sums.conjugates = conjugates;
    const intptr_t* core_step = call.steps + 3;
    for (int i = 0; i < 3; ++i) {
      intptr_t sizes[4] = {call.sizes[0]}, steps[4] = {call.steps[i]};
      for (size_t d = 1; d < labels[i].size(); ++d) {
        sizes[d] = call.sizes[order.find(labels[i][d])], steps[d] = *core_step++;
      }
      sums.add(std::array{kA, kB, kOut}[i], call.operands[i], labels[i], sizes, steps);
    }
    constexpr double kWorthTheGil = 1 << 17;  // PyTorch's count of threads needs it
    if (sums.work() < kWorthTheGil) {
      const QuietArithmetic arithmetic;
      set_thread_count(1);
      return sums.run();
    }
    const Gil gil;
    const KeptFlags flags;
    bool is_exceptional;
    run_kernel(sums.work(), [&] { is_exceptional = sums.run(); });
    return is_exceptional;
  }

  void run(const LoopCall& call) const {
    if (!compute(call)) return;
    // For its flags. It moves the pointers that it is given.
    char* operands[] = {call.operands[0], call.operands[1], call.operands[2]};
    call.stock(operands, call.sizes, call.steps, call.context);
    compute(call);
  }
};

// Records are kept for good: another thread may be in the middle of a loop.
struct Record {
  PyObject* ufunc;
  int type_numbers[3];
  Loop stock;
  bool is_installed;
  std::optional<Elementwise> elementwise;
  std::optional<Product> product;
  ExtremeLoop extreme;
};
constexpr int kMostLoops = 160;
Record* const records = new Record[kMostLoops]();

SB_OUTLINE void run_loop(const Record& record, const LoopCall& call) {
  CallState& state = call_state();
  if (state.error) return;
  try {
    if (uses_stock()) return call.run_stock();
    if (record.elementwise) return record.elementwise->run(call);
    record.product ? record.product->run(call) : record.extreme(call);
  } catch (const std::exception&) {
    if (state.is_open) return static_cast<void>(state.error = std::current_exception());
    const Gil gil;  // NumPy looks for an error after its loops
    raise(std::current_exception());
  }
}

// NumPy gives a loop the context of the one that it replaced, so each has a function of its own.
template <size_t kIndex>
void loop(char** operands, const intptr_t* sizes, const intptr_t* steps, void* context) {
  run_loop(records[kIndex], {operands, sizes, steps, records[kIndex].stock, context});
}

template <size_t... kIndex>
constexpr std::array<Loop, kMostLoops> loops_for(std::index_sequence<kIndex...>) {
  return {loop<kIndex>...};
}
constexpr auto kLoops = loops_for(std::make_index_sequence<kMostLoops>());

// Calls of a ufunc enter here, so that its loops share one state.
auto& entries = *new std::unordered_map<PyObject*, vectorcallfunc>;

PyObject* enter(PyObject* ufunc, PyObject* const* args, size_t flagged_count, PyObject* keywords) {
  const vectorcallfunc stock = entries.find(ufunc)->second;
  return run_call([&] { return stock(ufunc, args, flagged_count, keywords); });
}

vectorcallfunc& entry_of(PyObject* ufunc) {
  char* const field = reinterpret_cast<char*>(ufunc) + Py_TYPE(ufunc)->tp_vectorcall_offset;
  return *reinterpret_cast<vectorcallfunc*>(field);
}

// The record of a ufunc's loop for inputs of one dtype. `kernel` names a function, or is the
// subscripts of a product.
int declare_loop(nb::handle ufunc, std::string_view kernel, int type_number) {
  require(Py_IS_TYPE(ufunc.ptr(), api().ufunc_type), "expected a ufunc");
  const Element element = element_of(type_number);
  require(element.parts > 0, "expected a float or complex dtype");
  int index = 0;
  for (; index < kMostLoops && records[index].ufunc; ++index) {
    const Record& record = records[index];
    if (record.ufunc == ufunc.ptr() && record.type_numbers[0] == type_number) return index;
  }
  require(index < kMostLoops, "no slot is left for another loop");
  Record record = {ufunc.ptr(), {type_number, type_number, type_number}, {}, {}, {}, {}, {}};
  int inputs = 2;
  if (kernel.find(',') != std::string_view::npos) {
    record.product.emplace(kernel, element);
  } else if (element.parts == 2 || !(record.extreme = extreme_loop(kernel, element.dtype))) {
    inputs = record.elementwise.emplace(kernel, element).inputs();
    if (record.elementwise->output().parts != element.parts) {
      record.type_numbers[inputs] = type_number == kComplex64 ? kFloat32 : kFloat64;
    }
  }
  const bool fits = nb::cast<int>(ufunc.attr("nin")) == inputs &&
                    nb::cast<int>(ufunc.attr("nout")) == 1 &&
                    ufunc.attr("signature").is_none() != record.product.has_value();
  require(fits, "the ufunc has other operands than the kernel");
  ufunc.inc_ref();
  records[index] = std::move(record);
  return index;
}

Loop exchange_loop(const Record& record, Loop loop, Loop& replaced) {
  const int status = api().replace_loop(record.ufunc, loop, record.type_numbers, &replaced);
  require(status == 0, "a ufunc of NumPy's lacks a loop that has to be replaced");
  return replaced;
}

// If another library has put its loop over ours, ours stays below it and passes calls on.
void switch_loop(int index, bool is_on) {
  require(index >= 0 && index < kMostLoops && records[index].ufunc, "no such loop is declared");
  Record& record = records[index];
  vectorcallfunc& entry = entry_of(record.ufunc);
  const vectorcallfunc stock_entry = entries.insert({record.ufunc, entry}).first->second;
  if (entry == (is_on ? stock_entry : enter)) entry = is_on ? enter : stock_entry;
  if (record.is_installed == is_on) return;
  Loop found;
  if (is_on) {
    exchange_loop(record, kLoops[index], record.stock);
  } else if (exchange_loop(record, record.stock, found) != kLoops[index]) {
    return static_cast<void>(exchange_loop(record, found, found));
  }
  record.is_installed = is_on;
}

}  // namespace

void bind_loops(nb::module_& module) {
  module.def("declare_loop", declare_loop);
  module.def("switch_loop", switch_loop);
}

}  // namespace samebits::numpy
