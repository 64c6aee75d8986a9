// The loops of NumPy's elementwise ufuncs.
#pragma once

#include <string_view>

#include "cpu/numpy/loop.h"

namespace samebits::numpy {

// A function of contiguous elements. `y` is `x` if it has one argument. Float16 comes as float.
template <class T>
using BlockKernel = void (*)(int code, const T* x, const T* y, T* out, int count, Dtype dtype);

// The most elements that such a kernel is given.
constexpr int kBlock = 512;

class Elementwise {
 public:
  // Throws if there is no such function of these elements.
  Elementwise(std::string_view name, Element input);

  int inputs() const { return inputs_; }
  Element output() const { return output_; }
  void run(const LoopCall& call) const;

 private:
  template <class T>
  void run_blocks(const LoopCall& call, BlockKernel<T> kernel) const;

  Element input_, output_;
  int inputs_ = 1, code_ = 0;
  BlockKernel<float> narrow_ = nullptr;
  BlockKernel<double> wide_ = nullptr;
};

// The loop of maximum, minimum, fmax or fmin for float32 or float64, with -0 below +0.
using ExtremeLoop = void (*)(const LoopCall&);
// Null for any other name.
ExtremeLoop extreme_loop(std::string_view name, Dtype dtype);

// Whether an element of a binary loop may read what an earlier one wrote, as in `reduce` and
// `accumulate`. NumPy copies operands that overlap in any other harmful way.
bool feeds_back(const LoopCall& call, int64_t element_bytes);

}  // namespace samebits::numpy
