// What this processor and its operating system can run.
#pragma once

#include <stdint.h>

#include <string>
#include <vector>

namespace samebits {

#if defined(__x86_64__)
// The instructions are spelled out: __builtin_cpu_supports needs a library that Windows builds do
// not link, and <cpuid.h> clashes with Microsoft's headers.
struct Cpuid {
  explicit Cpuid(uint32_t leaf) {
    asm volatile("cpuid" : "=a"(eax), "=b"(ebx), "=c"(ecx), "=d"(edx) : "a"(leaf), "c"(0));
  }
  uint32_t eax, ebx, ecx, edx;
};

// The kinds of register that the operating system saves: the low half of XCR0.
inline uint32_t saved_registers() {
  uint32_t low, high;
  asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}
#endif

// From the slowest to the fastest.
inline std::vector<std::string> runnable_instruction_sets() {
#if defined(__x86_64__)
  constexpr uint32_t kFma = 1 << 12, kXgetbv = 1 << 27, kAvx = 1 << 28, kF16c = 1 << 29;  // leaf 1
  constexpr uint32_t kAvx2 = 1 << 5, kF = 1 << 16, kDq = 1 << 17, kBw = 1 << 30, kVl = 1u << 31;
  constexpr uint32_t kXmmAndYmm = 0x06, kMasksAndZmm = 0xe0;
  const auto has = [](uint32_t bits, uint32_t wanted) { return (bits & wanted) == wanted; };

  if (Cpuid(0).eax < 7 || !has(Cpuid(1).ecx, kFma | kXgetbv | kAvx | kF16c)) return {"baseline"};
  const uint32_t features = Cpuid(7).ebx, saved = saved_registers();
  if (!has(features, kAvx2) || !has(saved, kXmmAndYmm)) return {"baseline"};
  if (!has(features, kF | kDq | kBw | kVl) || !has(saved, kMasksAndZmm)) {
    return {"baseline", "avx2"};
  }
  return {"baseline", "avx2", "avx512"};
#else
  return {"baseline", "neon"};
#endif
}

}  // namespace samebits
