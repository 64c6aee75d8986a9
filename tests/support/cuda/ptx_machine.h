// What the translation of ptx_machine.py calls. Each register is a word.
#include <math.h>
#include <string.h>

using word = uint64_t;

// Whatever PTX leaves undefined has these bits, or is garbage.
constexpr word kGarbage = 0xdeadbeefdeadbeef;

inline double f64(word x) { return __builtin_bit_cast(double, x); }
inline float f32(word x) { return __builtin_bit_cast(float, uint32_t(x)); }

// A GPU need keep neither the sign nor the payload of a NaN.
inline word of_f64(double x) { return x != x ? ~word{0} : __builtin_bit_cast(word, x); }
inline word of_f32(float x) { return x != x ? 0x7fffffff : __builtin_bit_cast(uint32_t, x); }

// A NaN loses, and -0 is below +0.
template <class T>
T least(T a, T b) {
  return a != a || b < a || (a == b && signbit(double(b))) ? b : a;
}
template <class T>
T greatest(T a, T b) {
  return a != a || b > a || (a == b && !signbit(double(b))) ? b : a;
}

template <class T>
word truncated(double x) {
  const double limit = ldexp(1, 8 * sizeof(T) - (T(-1) < 0));
  const T lowest = T(-1) < 0 ? T(-limit) : 0;
  return x != x ? kGarbage : x >= limit ? T(~lowest) : x <= lowest ? lowest : T(x);
}

inline word mask(word bits) { return bits < 64 ? (word{1} << bits) - 1 : ~word{0}; }

template <class T>
T& at(word address, word alignment) {
  if (address % alignment) host::fail("a misaligned address");
  return *reinterpret_cast<T*>(address);
}

// Addresses in shared memory have 32 bits, and count from here.
alignas(16) static char shared[48 << 10];

inline word shuffle(word x, int source, bool exists) {
  return host::exchange(uint32_t(x), exists ? source : host::place.thread % 32);
}

inline void multiply_fragments(word (&c)[4], word a0, word a1, word b) {
  double sums[] = {f64(c[0]), f64(c[1]), f64(c[2]), f64(c[3])};
  samebits::multiply_fragments(sums, f64(a0), f64(a1), f64(b));
  for (int i = 0; i < 4; ++i) c[i] = of_f64(sums[i]);
}

inline word permuted(uint32_t a, uint32_t b, uint32_t selectors) {
  word result = 0;
  for (int i = 0; i < 4; ++i, selectors >>= 4) {
    const int8_t byte = (word{b} << 32 | a) >> 8 * (selectors & 7);
    result |= word{uint8_t(selectors & 8 ? byte >> 7 : byte)} << 8 * i;
  }
  return result;
}
