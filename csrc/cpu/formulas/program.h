// A formula as a list of steps on blocks of values. primitives/expression.py writes these lists.
#pragma once

#include "arithmetic/opcodes.h"
#include "cpu/view.h"

namespace samebits {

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
struct JobOperand {
  View view;
  bool is_number;
  double number;
};

// All views have the same sizes, but for a result per row, whose last size is 1.
struct Job {
  Shape shape;
  bool by_rows;   // the last dimension is the row that the row steps reduce
  int row_dims;   // or so many last dimensions are, which are not joined in the views
  bool wide;      // work in double, not float
  bool in_order;  // a result repeats addresses, so the last in logical order has to win
  JobOperand operands[kMaxOperands];
  View results[kMaxResults];
};

// A result may share memory with an operand only element for element.
void run_program(const Program& program, Job& job);

}  // namespace samebits
