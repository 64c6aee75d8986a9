#include "cpu/functions.h"

#include <iterator>
#include <stdexcept>
#include <string>

namespace samebits {
namespace {

constexpr const char* kNames[] = {
    "pow",    "atan2", "hypot",   "exp",   "exp2",  "expm1",     "log",    "log2",
    "log10",  "log1p", "sin",     "cos",   "tan",   "asin",      "acos",   "atan",
    "sinh",   "cosh",  "tanh",    "asinh", "acosh", "atanh",     "erf",    "erfc",
    "rsqrt",  "cbrt",  "sigmoid", "silu",  "gelu",  "gelu_tanh", "lgamma", "digamma",
    "erfinv", "j0",    "j1",      "y0",    "y1"};
constexpr int kCount = std::size(kNames);

}  // namespace

int function_code(std::string_view name) {
  for (int code = 0; code < kCount; ++code) {
    if (name == kNames[code]) return code;
  }
  throw std::invalid_argument("no function is named " + std::string(name));
}

bool is_binary(int function) {
  if (function < 0 || function >= kCount) throw std::invalid_argument("unknown function number");
  return function < 3;
}

template <class T>
void evaluate(int function, const T* x, const T* y, T* out, int64_t count, Dtype dtype) {
  const bool binary = is_binary(function);
  for (int64_t i = 0; i < count; ++i) {
    out[i] = static_cast<T>(last_resort(kNames[function], x[i], binary ? y[i] : 0, dtype));
  }
}

template void evaluate(int, const float*, const float*, float*, int64_t, Dtype);
template void evaluate(int, const double*, const double*, double*, int64_t, Dtype);

}  // namespace samebits
