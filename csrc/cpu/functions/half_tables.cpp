#include "cpu/functions/half_tables.h"

#include <atomic>
#include <memory>
#include <numeric>

#include "arithmetic/functions/names.h"
#include "cpu/elements.h"
#include "cpu/functions/functions.h"

namespace samebits {
namespace {

constexpr int kEntries = 1 << 16, kRun = 1024;
#define SB_ONE(name) +1
constexpr int kUnaryCount = 0 SB_UNARY_FUNCTIONS(SB_ONE);  // they have the first numbers
#undef SB_ONE

std::unique_ptr<uint16_t[]> tabulate(int function, Dtype dtype) {
  auto table = std::make_unique<uint16_t[]>(kEntries);
  std::iota(table.get(), table.get() + kEntries, 0);
  Tally tally;
  for (int i = 0; i < kEntries; i += kRun) {
    float values[kRun];
    char* entries = reinterpret_cast<char*>(table.get() + i);
    read_elements(values, entries, dtype, 1, kRun);
    evaluate<float>(function, values, nullptr, values, kRun, dtype, tally);
    write_elements(entries, dtype, 1, values, kRun);
  }
  tally.outputs = tally.to_second = 0;  // nobody has asked for these
  return table;
}

}  // namespace

// Threads that race each fill a table, and one is kept. A lock could be held across a fork.
const uint16_t* half_table(int function, Dtype dtype) {
  static std::atomic<const uint16_t*> tables[kUnaryCount][2];
  if (function >= kUnaryCount) return nullptr;
  std::atomic<const uint16_t*>& slot = tables[function][dtype == Dtype::float16];
  const uint16_t* known = slot.load();
  if (known) return known;
  std::unique_ptr<uint16_t[]> fresh = tabulate(function, dtype);
  return slot.compare_exchange_strong(known, fresh.get()) ? fresh.release() : known;
}

}  // namespace samebits
