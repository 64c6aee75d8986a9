#include "cpu/numpy/elementwise.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <string>

#include "cpu/elements.h"
#include "cpu/functions/functions.h"
#include "cpu/map.h"
#include "cpu/numpy/exceptions.h"
#include "cpu/numpy/kernels.h"

namespace samebits::numpy {
namespace {

// Some exponents make it one operation of IEEE 754. For float16 that rounds twice, which does no
// harm with 24 >= 2 * 11 + 2 bits (Figueroa).
template <class T>
void power(int code, const T* x, const T* y, T* out, int count, Dtype dtype) {
  const T exponent = y[0];
  const bool is_simple = exponent == 2 || exponent == 1 || exponent == 0.5 || exponent == -1;
  int others = !is_simple;
  for (int i = 0; is_simple && i < count; ++i) others |= y[i] != exponent;
  if (others) return elementary(code, x, y, out, count, dtype);
  if (exponent == 2) return map(out, count, [](auto v) { return v * v; }, x);
  if (exponent == 1) return map(out, count, [](auto v) { return v; }, x);
  if (exponent == -1) return map(out, count, [](auto v) { return T(1) / v; }, x);
  const auto root = [](auto v) {  // the power of -0 is +0, and that of -inf is +inf
    const auto size = abs(v);
    return sqrt(select((size == T(0)) | (size == T(infinity())), size, v));
  };
  map(out, count, root, x);
}

struct Entry {
  std::string_view name;
  int inputs, input_parts, output_parts;
  BlockKernel<float> narrow;
  BlockKernel<double> wide;
};

#define SB_BOTH(kernel) kernel<float>, kernel<double>
const Entry kEntries[] = {
    {"cbrt", 1, 1, 1, SB_BOTH(cube_root)},
    {"logaddexp", 2, 1, 1, SB_BOTH(log_add_exp)},
    {"logaddexp2", 2, 1, 1, SB_BOTH(log_add_exp2)},
    {"multiply", 2, 2, 2, SB_BOTH(complex_product)},
    {"square", 1, 2, 2, SB_BOTH(complex_product)},
    {"divide", 2, 2, 2, SB_BOTH(complex_quotient)},
    {"reciprocal", 1, 2, 2, SB_BOTH(complex_reciprocal)},
    {"exp", 1, 2, 2, SB_BOTH(complex_exp)},
    {"absolute", 1, 2, 1, SB_BOTH(complex_modulus)},
};
#undef SB_BOTH

template <class T>
bool is_plain(Element element, intptr_t step) {
  return element.dtype == kDtypeOf<T> && step == element.bytes();
}

template <class T>
void gather(T* to, const char* from, Element element, intptr_t step, int count) {
  if (element.parts == 1) {
    return read_elements(to, from, element.dtype, step / size_of(element.dtype), count);
  }
  for (int i = 0; i < count; ++i) std::memcpy(to + 2 * i, from + i * step, 2 * sizeof(T));
}

template <class T>
void scatter(char* to, Element element, intptr_t step, const T* from, int count) {
  if (element.parts == 1) {
    return write_elements(to, element.dtype, step / size_of(element.dtype), from, count);
  }
  for (int i = 0; i < count; ++i) std::memcpy(to + i * step, from + 2 * i, 2 * sizeof(T));
}

// Whether the addresses from the first element to the last meet for two operands.
bool may_overlap(const LoopCall& call, int first, int second, int64_t element_bytes) {
  const auto extent = [&](int operand) {
    const auto start = reinterpret_cast<intptr_t>(call.operands[operand]);
    const intptr_t reach = (call.sizes[0] - 1) * call.steps[operand];
    return std::pair(start + std::min<intptr_t>(reach, 0),
                     start + std::max<intptr_t>(reach, 0) + element_bytes);
  };
  const auto a = extent(first), b = extent(second);
  return a.first < b.second && b.first < a.second;
}

}  // namespace

bool feeds_back(const LoopCall& call, int64_t element_bytes) {
  for (int input : {0, 1}) {
    const bool is_in_place = call.operands[input] == call.operands[2] &&
                             call.steps[input] == call.steps[2] && call.steps[2] != 0;
    if (!is_in_place && may_overlap(call, input, 2, element_bytes)) return true;
  }
  return false;
}

Elementwise::Elementwise(std::string_view name, Element input) : input_(input), output_(input) {
  for (const Entry& entry : kEntries) {
    if (entry.name != name || entry.input_parts != input.parts) continue;
    inputs_ = entry.inputs, output_.parts = entry.output_parts;
    narrow_ = entry.narrow, wide_ = entry.wide;
    return;
  }
  if (input.parts != 1) throw std::invalid_argument("there is no complex " + std::string(name));
  code_ = function_code(name);
  inputs_ = 1 + is_binary(code_);
  narrow_ = name == "pow" ? power<float> : elementary<float>;
  wide_ = name == "pow" ? power<double> : elementary<double>;
}

template <class T>
void Elementwise::run_blocks(const LoopCall& call, BlockKernel<T> kernel) const {
  alignas(64) T gathered[2][2 * kBlock], buffer[2 * kBlock];
  const int64_t total = call.sizes[0];
  const intptr_t out_step = call.steps[inputs_];
  const bool is_serial = inputs_ == 2 && feeds_back(call, input_.bytes());
  const int64_t block = is_serial ? 1 : kBlock;
  // The inputs must outlast the results, for NumPy's own loop.
  const bool is_direct = is_plain<T>(output_, out_step) &&
                         !may_overlap(call, 0, inputs_, input_.bytes()) &&
                         !may_overlap(call, inputs_ - 1, inputs_, input_.bytes());
  for (int64_t start = 0; start < total; start += block) {
    const auto count = static_cast<int>(std::min(block, total - start));
    char* operands[3];
    for (int i = 0; i <= inputs_; ++i) operands[i] = call.operands[i] + start * call.steps[i];
    char* const destination = operands[inputs_];
    T* const results = is_direct ? reinterpret_cast<T*>(destination) : buffer;
    bool is_exceptional;
    {
      const QuietArithmetic arithmetic;
      const T* values[2];
      for (int i = 0; i < inputs_; ++i) {
        const bool is_readable = is_plain<T>(input_, count == 1 ? input_.bytes() : call.steps[i]);
        const bool is_gathered = call.steps[i] == 0 && start > 0 && !is_serial;
        if (!is_readable && !is_gathered) {
          gather(gathered[i], operands[i], input_, call.steps[i], count);
        }
        values[i] = is_readable ? reinterpret_cast<const T*>(operands[i]) : gathered[i];
      }
      kernel(code_, values[0], values[inputs_ - 1], results, count, input_.dtype);
      const T* const excuses = input_.parts == 1 ? values[0] : results;
      is_exceptional = has_exceptional(results, excuses, count * output_.parts, input_.dtype);
    }
    const bool is_audited = audit.is_undecided();
    alignas(64) char discarded[2 * kBlock * sizeof(T)];
    if (is_exceptional || is_audited) {
      intptr_t size = count, steps[3] = {call.steps[0], call.steps[1]};
      operands[inputs_] = discarded, steps[inputs_] = output_.bytes();
      call.stock(operands, &size, steps, call.context);
    }
    if (!is_direct) {
      const QuietArithmetic arithmetic;
      scatter(destination, output_, out_step, results, count);
    }
    for (int64_t i = 0, bytes = output_.bytes(); is_audited && i < count; ++i) {
      const char* const own = destination + i * out_step;
      if (std::memcmp(own, discarded + i * bytes, bytes) != 0) audit.has_differed = true;
    }
  }
}

void Elementwise::run(const LoopCall& call) const {
  input_.dtype == Dtype::float64 ? run_blocks(call, wide_) : run_blocks(call, narrow_);
}

}  // namespace samebits::numpy
