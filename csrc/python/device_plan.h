// Takes the CPU's place in a call of a program, and describes the launch of a CUDA kernel instead.
#pragma once

#include "cpu/formulas/program.h"
#include "python/tensor.h"

namespace samebits {

// The bits of a number, rounded to the working precision.
uint64_t word_of(double number, bool wide);

class DevicePlan {
 public:
  // `allocator` takes sizes, a dtype, a device and strides.
  DevicePlan(nb::handle allocator, bool keeps_operands)
      : allocator_(allocator), keeps_operands_(keeps_operands) {}

  // These raise unless all tensors are on one device. A 0-dim CPU operand goes there by value.
  void read_operand(int place, nb::handle tensor, View& view);
  void read_result(nb::handle tensor, View& view);

  // Whether an operand has to be copied although a result overwrites it element for element.
  bool must_keep(const View& operand, const View& result, bool per_row);
  nb::object allocate(View& view);

  // The views are in the order of the walk. `copies` are the operands that were replaced.
  void describe(const Program& program, const Job& job, const nb::object* copies);

  // None if there is nothing to compute, Ellipsis if no kernel can, and else the tuple that
  // primitives/cuda/formulas/launch.py takes apart.
  nb::object launch = nb::none();

 private:
  void claim(nb::handle tensor, const View& view);

  nb::handle allocator_;
  nb::object device_;
  const bool keeps_operands_;
  bool overwrites_ = false, by_value_[kMaxOperands] = {};
};

}  // namespace samebits
