#include "cpu/formulas/complex_product.h"

#include <algorithm>

#include "cpu/sums/transpose.h"

namespace samebits {

// Each lane is a b + c d. The products of floats have no rounding errors to add back.
template <class T>
void multiply_pairs(const T* x, const T* y, T* out, int64_t count) {
  const auto multiply = [](const T* left, const T* right, T* to) {
    const Doubles z = load_doubles(left), b = load_doubles(right);
    const Doubles a = interleave<1, 0>(z, z), c = interleave<1, 1>(-z, z);
    const Doubles d = interleave<1, 0>(interleave<1, 1>(b, b), b);
    const Doubles first = a * b, second = c * d, total = first + second;
    if constexpr (sizeof(T) == 4) return store_doubles(to, total);
    const Doubles error = fma(a, b, -first) + fma(c, d, -second);
    store_doubles(to, select((abs(error) < infinity()) & (error != 0.0), total + error, total));
  };
  int64_t i = 0;
  for (; i <= count - Doubles::size; i += Doubles::size) multiply(x + i, y + i, out + i);
  if (i == count) return;
  T last_x[Doubles::size] = {}, last_y[Doubles::size] = {};
  std::copy(x + i, x + count, last_x), std::copy(y + i, y + count, last_y);
  multiply(last_x, last_y, last_x);
  std::copy_n(last_x, count - i, out + i);
}

template void multiply_pairs(const float*, const float*, float*, int64_t);
template void multiply_pairs(const double*, const double*, double*, int64_t);

}  // namespace samebits
