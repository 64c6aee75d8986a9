#include "cpu/copy.h"

#include "cpu/elements.h"
#include "cpu/parallel.h"

namespace samebits {
namespace {

constexpr int64_t kGrain = 1 << 16;

void copy_run(const Operand& to, int64_t to_at, int64_t to_step, const Operand& from,
              int64_t from_at, int64_t from_step, int64_t count) {
  char* target = to.data + to_at * size_of(to.dtype);
  const char* source = from.data + from_at * size_of(from.dtype);
  if (to.dtype != from.dtype) {
    double values[256];
    for (int64_t i = 0; i < count; i += 256) {
      const int64_t n = std::min<int64_t>(256, count - i);
      read_elements(values, source + i * from_step * size_of(from.dtype), from.dtype, from_step, n);
      write_elements(target + i * to_step * size_of(to.dtype), to.dtype, to_step, values, n);
    }
    return;
  }
  with_stored(to.dtype, [&](auto value) {
    auto* out = reinterpret_cast<decltype(value)*>(target);
    const auto* in = reinterpret_cast<const decltype(value)*>(source);
    if (to_step == 1 && from_step == 0)
      return static_cast<void>(std::fill_n(out, count, value = *in));
    if (to_step == 1 && from_step == 1) return static_cast<void>(std::copy_n(in, count, out));
    for (int64_t i = 0; i < count; ++i) out[i * to_step] = in[i * from_step];
  });
}

}  // namespace

void copy_strided(const Operand& to, const Operand& from, const Axes& axes) {
  Axes all;
  for (const Axis& axis : axes) {
    Axis own = {axis.size, {}};
    for (int role : {kOut, kBias}) own.step[role] = axis.step[role];
    all.add_outer(own);
  }
  all.arrange([](const Axis& axis) { return axis.step[kOut]; });
  parallel_ranges(all.size(), kGrain, [&](int64_t begin, int64_t end) {
    for_each_run(all, begin, end, end, [&](const Offsets& at, int64_t count) {
      copy_run(to, at[kOut], all[0].step[kOut], from, at[kBias], all[0].step[kBias], count);
    });
  });
}

}  // namespace samebits
