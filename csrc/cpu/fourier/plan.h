// The transform of one length, with its tables.
//
// V is Doubles for a signal in each lane, or double for a single signal. Both take the same steps.
#pragma once

#include <functional>
#include <memory>

#include "cpu/fourier/stages.h"

namespace samebits {

// Gives exp(-2 pi i k / n) for each k below n.
using RootsOfUnity = std::function<std::vector<Root>(int64_t n)>;

class FourierPlan {
 public:
  FourierPlan(int64_t n, bool is_real, const RootsOfUnity& roots);

  // The functions below take two buffers of so many entries. The signal is in x, and they return
  // the buffer that holds the result.
  int64_t capacity() const { return capacity_; }
  bool takes_single_signals() const;
  bool takes_lanes() const;

  // A real signal of even length lies in a buffer as a complex one of half the length. One of odd
  // length lies in the real parts.
  bool is_packed() const { return !separators_.empty(); }

  // The sums of x[j] exp(-2 pi i j k / n), and the same with the other sign.
  template <class V>
  Complex<V>* forward(Complex<V>* x, Complex<V>* y) const;
  template <class V>
  Complex<V>* backward(Complex<V>* x, Complex<V>* y) const;

  // Between a real signal and entries 0 to n / 2 of its spectrum. The imaginary parts of the
  // entries that are their own mirror images are not read.
  template <class V>
  Complex<V>* from_real(Complex<V>* x, Complex<V>* y) const;
  template <class V>
  Complex<V>* to_real(Complex<V>* x, Complex<V>* y) const;

 private:
  void plan_stages(const std::vector<int>& radices, const std::vector<Root>& table);
  void plan_convolution(const RootsOfUnity& roots);
  Complex<Doubles>* by_stages(Complex<Doubles>* x, Complex<Doubles>* y) const;
  Root* by_stages(Root* x, Root* y) const;

  int64_t n_, capacity_;  // n_ counts complex points
  std::vector<Root> separators_;

  std::vector<Stage> stages_;
  std::vector<Root> twiddles_;

  // A single signal is a matrix. The first stages stay within its columns, and the others within
  // its rows, so either can fill the lanes.
  int64_t rows_ = 1, columns_ = 1;
  std::vector<Stage> column_stages_, row_stages_;
  std::vector<Complex<Doubles>> column_twiddles_;  // a vector of columns after the other
  std::vector<Root> row_twiddles_;

  std::unique_ptr<FourierPlan> convolution_;
  std::vector<Root> chirp_, spectrum_;
};

}  // namespace samebits
