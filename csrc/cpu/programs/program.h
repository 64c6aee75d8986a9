// A formula as a list of steps on blocks of values. primitives/expression.py writes these lists.
#pragma once

#include "cpu/view.h"

namespace samebits {

#define SB_OPCODES(X)                                                                        \
  X(constant)                                                                                \
  X(copy) X(add) X(subtract) X(multiply) X(divide) X(fma) X(fmod) X(sqrt) X(negate) X(abs)   \
      X(copysign) X(minimum) X(maximum) X(less) X(less_equal) X(equal) X(not_equal) X(where) \
          X(floor) X(round) X(narrow) X(function) X(row_sum) X(row_mean) X(row_max) X(expand)

enum class Opcode : int32_t {
#define SB_ENUMERATOR(name) name,
  SB_OPCODES(SB_ENUMERATOR)
#undef SB_ENUMERATOR
      count
};

constexpr int kMaxOperands = 16, kMaxResults = 4, kMaxRegisters = 64;

struct Step {
  Opcode opcode;
  int32_t per_row;     // whether the step gives one value for each row, not for each element
  int32_t target;      // a register
  int32_t sources[3];  // registers, or -1
  int32_t function;    // for Opcode::function
  int32_t result;      // which of the program's results this step is, or -1
  double constant;
};

// Operands come in the first registers. A constant keeps its register, and so does a result.
struct Program {
  const Step* steps;
  int step_count, operand_count, register_count, result_count;
  const Step* results[kMaxResults];
};

// An operand is a tensor, broadcast to the job's shape, or else a number.
struct Operand {
  View view;
  bool is_number;
  double number;
};

// All views have the same sizes, but for a result per row, whose last size is 1.
struct Job {
  Shape shape;
  bool by_rows;   // the last dimension is the row that the row steps reduce
  bool wide;      // work in double, not float
  bool in_order;  // a result repeats addresses, so the last in logical order has to win
  Operand operands[kMaxOperands];
  View results[kMaxResults];
};

// A result may share memory with an operand only element for element.
void run_program(const Program& program, Job& job);

}  // namespace samebits
