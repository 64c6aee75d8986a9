#include "cpu/linalg/schur.h"

#include "cpu/linalg/basic/packs.h"
#include "cpu/linalg/sweeps.h"

namespace samebits::linalg {
namespace {

constexpr int kPatience = 10;

// The eigenvalues of [[a, b], [c, d]], less d. Of a conjugate pair, `near` is below the real axis.
struct Offsets {
  Complex far, near;
};

Offsets offsets_of(double a, double b, double c, double d) {
  const double half = (a - d) / 2, square = half * half + b * c;
  if (square < 0) return {{half, sqrt(-square)}, {half, -sqrt(-square)}};
  const double far = half >= 0 ? half + sqrt(square) : half - sqrt(square);
  return {far, far != 0 ? -b * c / far : far};
}

Offsets offsets_of(Complex a, Complex b, Complex c, Complex d) {
  const Complex half = (a - d) / 2, root = square_root(half * half + b * c);
  const Complex far = (half * conjugate(root)).re >= 0 ? half + root : half - root;
  return {far, far != 0 ? -b * c / far : far};
}

template <class T>
Offsets offsets_at(const Matrix<T>& t, int64_t i) {
  return offsets_of(t(i, i), t(i, i + 1), t(i + 1, i), t(i + 1, i + 1));
}

template <class T>
T as(Complex z) {
  if constexpr (kIsComplex<T>) {
    return z;
  } else {
    return z.re;
  }
}

// A Hermitian reflection of two or three rows, as a matrix.
template <class T, int kSize>
struct Mirror {
  T entries[kSize][kSize];

  // I - 2 v v^H / v^H v, which takes x to the first axis. The factor has twice the working
  // precision, since its error would go to every entry that is reflected, and is then the largest
  // of all.
  explicit Mirror(const T* x) {
    double size = 0, high = 0, low = 0;
    for (int j = 0; j < kSize; ++j) size = max(larger_part(x[j]), size);
    T v[kSize];
    for (int j = 0; j < kSize; ++j) v[j] = x[j] * safe_scale(size), add_square(high, low, v[j]);
    const T head = v[0] + (v[0] != 0 ? phase(v[0]) : T(1)) * sqrt(high + low);
    v[0] = 1, high = 1, low = 0;
    for (int j = 1; j < kSize; ++j) v[j] = v[j] / head, add_square(high, low, v[j]);
    const double tau = 2 / high, rest = (fma(-tau, high, 2.0) - tau * low) * tau / 2;
    for (int j = 0; j < kSize; ++j) {
      for (int k = 0; k <= j; ++k) {
        const T outer = v[j] * conjugate(v[k]);
        const auto part = [=](double y, double one) { return fma(-tau, y, one) - rest * y; };
        entries[k][j] = entries[j][k] = part(real(outer), j == k);
        if constexpr (kIsComplex<T>) {
          if (k < j) entries[j][k].im = part(outer.im, 0), entries[k][j].im = -entries[j][k].im;
        }
      }
    }
  }

  static void add_square(double& high, double& low, T x) {
    add_term<true>(high, low, real(x), real(x));
    if constexpr (kIsComplex<T>) add_term<true>(high, low, x.im, x.im);
  }
};

// Replaces the vector x, which `read` and `write` reach, with m x. The sums are plain, and start
// with the term that is nearly always the smallest, so that they end with the diagonal's.
template <int kSize, class V, class Read, class Write>
SB_INLINE void apply(const V (&m)[kSize][kSize], V zero, Read read, Write write) {
  V x[kSize];
  for (int k = 0; k < kSize; ++k) x[k] = read(k);
#pragma GCC unroll 3
  for (int j = 0; j < kSize; ++j) {
    V sum = zero, unused = zero;
#pragma GCC unroll 3
    for (int k = 1; k <= kSize; ++k) {
      add_term<false>(sum, unused, m[j][(j + k) % kSize], x[(j + k) % kSize]);
    }
    write(j, sum);
  }
}

// Each row of x, whose columns are contiguous, becomes m times itself.
template <class T, int kSize>
void apply_to_rows(const T (&entries)[kSize][kSize], const Matrix<T> x) {
  Pack<T> m[kSize][kSize];
  for (int j = 0; j < kSize; ++j) {
    for (int k = 0; k < kSize; ++k) m[j][k] = broadcast(entries[j][k]);
  }
  int64_t i = 0;
  for (; x.down == 1 && i + kLanes <= x.rows; i += kLanes) {
    T* const at = x.data + i;
    apply(
        m, broadcast(T(0)), [&](int k) { return load(at + k * x.across); },
        [&](int k, Pack<T> y) { store(at + k * x.across, y); });
  }
  for (; i < x.rows; ++i) {
    apply(entries, T(0), [&](int k) { return x(i, k); }, [&](int k, T y) { x(i, k) = y; });
  }
}

template <class T>
struct Iteration {
  Matrix<T> t, z;
  int64_t first, last;  // the block that is being worked on

  // Transforms the rows and columns from i on, by the reflection that takes x to the first axis.
  template <int kSize>
  void reflect(int64_t i, const T (&x)[kSize], int64_t first_column) const {
    if (x[1] == 0 && x[kSize - 1] == 0) return;
    Mirror<T, kSize> mirror(x);
    const int64_t top = z.rows > 0 ? 0 : first, end = z.rows > 0 ? t.rows : last + 1;
    apply_to_rows(mirror.entries, t.block(i, first_column, kSize, end - first_column).transposed());
    for (auto& row : mirror.entries) {
      for (T& entry : row) entry = conjugate(entry);
    }
    apply_to_rows(mirror.entries, t.block(top, i, lesser(i + kSize, last) + 1 - top, kSize));
    if (z.rows > 0) apply_to_rows(mirror.entries, z.from(0, i));
  }

  // Makes a 2 x 2 block triangular, by taking an eigenvector to the first axis.
  void split(Offsets offsets) const {
    const T d = t(last, last);
    if (z.rows > 0) reflect<2>(first, {as<T>(offsets.far), t(last, first)}, first);
    t(last, first) = 0;
    t(first, first) = d + as<T>(offsets.far), t(last, last) = d + as<T>(offsets.near);
  }

  // Francis's double shift, by the eigenvalues of the last 2 x 2 block.
  void sweep(bool is_stuck) const {
    T a = t(last - 1, last - 1), b = t(last - 1, last), c = t(last, last - 1), d = t(last, last);
    if (is_stuck) {  // any other shifts break a cycle, such as that of a permutation matrix
      const double size = magnitude(c) + magnitude(t(last - 1, last - 2));
      a = d = d + T(size * 0.75), b = size / -2, c = size;
    } else if constexpr (!kIsComplex<T>) {
      const Complex near = offsets_of(a, b, c, d).near;
      if (near.im == 0) a = d = d + near.re, b = 0;
    }
    const Matrix<T> h = t.from(first, first);
    const T p = h(0, 0), q = h(0, 1), r = h(1, 0), s = h(1, 1);
    reflect<3>(first, {(p - a) * (p - d) - b * c + q * r, r * ((p - a) + (s - d)), r * h(2, 1)},
               first);
    for (int64_t i = first + 1; i + 1 < last; ++i) {
      reflect<3>(i, {t(i, i - 1), t(i + 1, i - 1), t(i + 2, i - 1)}, i - 1);
      t(i + 1, i - 1) = t(i + 2, i - 1) = 0;
    }
    reflect<2>(last - 1, {t(last - 1, last - 2), t(last, last - 2)}, last - 2);
    t(last, last - 2) = 0;
  }

  void find_block(double floor) {
    for (first = last; first > 0; --first) {
      const double beside = taxicab(t(first - 1, first - 1)) + taxicab(t(first, first));
      if (taxicab(t(first, first - 1)) > 2 * kUnitRoundoff * beside + floor) continue;
      t(first, first - 1) = 0;
      break;
    }
  }
};

}  // namespace

template <class T>
void to_schur(const Matrix<T>& t, const Matrix<T>& z, const Matrix<Complex>& values) {
  Iteration<T> work = {t, z, 0, t.rows - 1};
  for (int64_t step = 0, waited = 0; work.last >= 0; ++step) {
    if (step == kSweepsPerRow * (t.rows + 10)) throw Failure("the QR iteration failed to converge");
    if (t.rows > 32) check_interrupt();
    work.find_block(waited < 3 * kPatience ? kNegligible : kUnitRoundoff);
    const int64_t first = work.first, last = work.last;
    if (last - first >= 2) {
      work.sweep(++waited % kPatience == 0);
      continue;
    }
    values(last) = t(last, last);
    if (first < last) {
      const Offsets offsets = offsets_at(t, first);
      values(first) = values(last) + offsets.far, values(last) = values(last) + offsets.near;
      if (kIsComplex<T> || offsets.far.im == 0) work.split(offsets);
    }
    work.last = first - 1, waited = 0;
  }
}

void split_pairs(const Matrix<double>& real, const Matrix<Complex>& t, const Matrix<Complex>& z) {
  for (int64_t i = real.rows - 2; i >= 0; --i) {
    if (real(i + 1, i) != 0) Iteration<Complex>{t, z, i, i + 1}.split(offsets_at(real, i));
  }
}

SB_REAL_AND_COMPLEX(to_schur);

}  // namespace samebits::linalg
