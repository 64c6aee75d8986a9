// The steps of one direction of a recurrent layer, and the steps that autograd takes back through
// them. ops/nn/recurrent.py defines both.
#pragma once

#include <vector>

#include "cpu/view.h"

namespace samebits {

// Python passes these numbers: see primitives/recurrence.py.
enum class Cell : int32_t { tanh, relu, lstm, gru };

// All matrices are contiguous. A sequence's rows go step by step, with `sizes` samples in each.
struct Recurrence {
  Cell cell;
  std::vector<int64_t> sizes;
  bool reverse;
  Dtype state_dtype;      // to which the state is rounded after each step
  int64_t hidden, width;  // of a gate, and of h, which only a projection makes differ

  int64_t gates() const { return cell == Cell::lstm ? 4 : cell == Cell::gru ? 3 : 1; }
  // For each row: the gates' values, two more of the cell's, and the h that the step read.
  int64_t kept_width() const { return (gates() + (gates() > 1 ? 2 : 0)) * hidden + width; }
};

// The parameters as a module holds them, or their gradients. Any may be null but the parameter
// `hidden`. Only a GRU has a bias here.
template <class T>
struct Parameters {
  T *hidden, *bias, *projection;
};

// Takes h and c from the first state to the last. `kept` is null if no gradient will be asked for.
template <class T>
void run_recurrence(const Recurrence& layer, const Parameters<T>& parameters, const T* input_gates,
                    T* h, T* c, T* outputs, T* kept);

// Takes dh and dc from the last state's gradient to the first's. `d_outputs` may be null.
template <class T>
void differentiate_recurrence(const Recurrence& layer, const Parameters<T>& parameters,
                              const T* kept, const T* d_outputs, T* dh, T* dc, T* d_input_gates,
                              const Parameters<T>& gradients);

}  // namespace samebits
