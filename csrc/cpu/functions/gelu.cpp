// Tier 1 of gelu from a table, which takes less than half the steps of its formula.
#include <atomic>
#include <memory>

#include "cpu/functions/function_table.h"
#include "cpu/functions/functions.h"
#include "cpu/functions/table_cores.h"

namespace samebits {
namespace {

constexpr int kStepsPerUnit = 256, kReach = 8, kRows = kReach * kStepsPerUnit + 1;
constexpr double kInverseRootTwoPi = 0x1.9884533d43651p-2;

// Row j is the upper tail Q of the normal distribution at j / 256, and its density there. Rounding
// the argument of erfc, which is below 5.7, costs 2 u * 66. So each errs by less than 2^-45.
std::unique_ptr<double[]> tabulate() {
  auto table = std::make_unique<double[]>(2 * kRows);
  const auto value = [](const char* name, double x) {
    const Enclosure<Doubles> y = function_numbered(function_code(name)).enclose(x, x);
    return (y.ball.hi[0] + y.ball.lo[0]) * power_of_two(static_cast<int>(y.exponent[0]));
  };
  for (int j = 0; j < kRows; ++j) {
    const double a = static_cast<double>(j) / kStepsPerUnit;
    table[2 * j] = 0.5 * value("erfc", a * kRootHalf.hi);
    table[2 * j + 1] = kInverseRootTwoPi * value("exp", -0.5 * a * a);
  }
  return table;
}

// As half_table: a lock could be held across a fork.
const double* normal_tails() {
  static std::atomic<const double*> slot;
  const double* known = slot.load();
  if (known) return known;
  std::unique_ptr<double[]> fresh = tabulate();
  return slot.compare_exchange_strong(known, fresh.get()) ? fresh.release() : known;
}

}  // namespace

// gelu(x) = max(x, 0) - |x| Q(|x|), where the second term is at most half the first, if any.
//
// Write |x| = a + h exactly, with a in the table and |h| <= 2^-9, and let p = a h. By Taylor,
// Q(a + h) = Q(a) - density(a) h (1 - p / 2 + (p^2 - h^2) / 6 - p (p^2 - 3 h^2) / 24), but for
// He(t) density(t) h^5 / 120 at some t between, where He(t) = t^4 - 6 t^2 + 3. Up to 8, |He| is at
// most 3715, the density is below 8.13 Q, and Q changes by less than 1.6% over h. That makes
// 0.999 e of Q(a + h). The table and the roundings add less than e / 32.
double estimate_gelu(const float* xs, const float*, double* estimates, int count) {
  const double* const table = normal_tails();
  constexpr double kShift = 0x1p52 / kStepsPerUnit;  // doubles from here on are a step apart
  for (int i = 0; i < count; i += Quick::size) {
    const Quick x = {load_doubles(xs + i), load_doubles(xs + i + Doubles::size)}, size = abs(x);
    if (!all(size <= double{kReach})) {
      estimate::gelu(x).value.store(estimates + i);
      continue;
    }
    const Quick shifted = size + kShift, a = shifted - kShift, h = size - a, p = a * h;
    const auto [tail, density] = core::row_of(table, to_bits(shifted) ^ to_bits(kShift));
    const Quick along = mul_add(p, mul_add(p, Quick(-1. / 24), Quick(1. / 6)), Quick(-0.5));
    const Quick across = mul_add(p, Quick(1. / 8), Quick(-1. / 6));
    const Quick series = mul_add(h * h, across, mul_add(p, along, Quick(1.0)));
    const Quick q = mul_add(-(density * h), series, tail);
    mul_add(-size, q, max(Quick(0.0), x)).store(estimates + i);
  }
  return 1.5 * estimate::e;  // as estimate::gelu
}

}  // namespace samebits
