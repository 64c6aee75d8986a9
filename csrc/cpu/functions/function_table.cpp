#include "cpu/functions/function_table.h"

#include <iterator>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "arithmetic/functions/catalog.h"
#include "arithmetic/interleaved.h"
#include "cpu/functions/bessel.h"
#include "cpu/functions/functions.h"

namespace samebits {

double estimate_gelu(const float* x, const float*, double* estimates, int count);

namespace {

using Wide = Interleaved<Interleaved<Doubles>>;
static_assert(kEstimateStep == Wide::size);

// Doubles, or interleaved vectors of them, from as many floats.
template <class V>
SB_INLINE V load_widened(const float* from) {
  if constexpr (std::is_same_v<V, Doubles>) {
    return load_doubles(from);
  } else {
    using Half = decltype(V::first);
    return {load_widened<Half>(from), load_widened<Half>(from + Half::size)};
  }
}

// The contract defines K and Ai by their float64 values.
constexpr bool rounds_twice(FunctionCode code) {
  return code == FunctionCode::k0 || code == FunctionCode::k1 || code == FunctionCode::k0e ||
         code == FunctionCode::k1e || code == FunctionCode::airy_ai;
}

#define SB_ESTIMATES(name, ...)                                                       \
  [](const float* x, [[maybe_unused]] const float* y, double* estimates, int count) { \
    double error = 0;                                                                 \
    for (int i = 0; i < count; i += Wide::size) {                                     \
      const Estimate<Wide> result = estimate::name(__VA_ARGS__);                      \
      result.value.store(estimates + i);                                              \
      error = result.error;                                                           \
    }                                                                                 \
    return error;                                                                     \
  }
#define SB_UNARY(name)                                                                        \
  {#name,                                                                                     \
   false,                                                                                     \
   FunctionCode::name == FunctionCode::gelu ? estimate_gelu                                   \
                                            : +SB_ESTIMATES(name, load_widened<Wide>(x + i)), \
   [](Doubles x, Doubles) { return enclosure::undefined(x != x, enclosure::name(x)); },       \
   domain_of(FunctionCode::name),                                                             \
   rounds_twice(FunctionCode::name)},
#define SB_BINARY(name)                                                                   \
  {#name, true, SB_ESTIMATES(name, load_widened<Wide>(x + i), load_widened<Wide>(y + i)), \
   enclosure::name<Doubles>},
#define SB_MPFR(name) {#name, false, nullptr, nullptr},

const Function kFunctions[] = {SB_UNARY_FUNCTIONS(SB_UNARY) SB_BINARY_FUNCTIONS(SB_BINARY)
                                   SB_MPFR_FUNCTIONS(SB_MPFR) SB_BESSEL_FUNCTIONS(SB_UNARY)};
constexpr int kCount = std::size(kFunctions);

}  // namespace

const Function& function_numbered(int code) {
  if (code < 0 || code >= kCount) throw std::invalid_argument("unknown function number");
  return kFunctions[code];
}

int function_code(std::string_view name) {
  for (int code = 0; code < kCount; ++code) {
    if (name == kFunctions[code].name) return code;
  }
  throw std::invalid_argument("no function is named " + std::string(name));
}

bool is_binary(int function) { return function_numbered(function).binary; }

}  // namespace samebits
