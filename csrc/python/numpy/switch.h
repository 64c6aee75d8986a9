// Whether a thread's NumPy is ours or stock, which a loop has to know without the GIL.
#pragma once

#include <exception>
#include <utility>

#include "python/numpy/abi.h"

namespace samebits::numpy {

// What the loops of one call from Python share. NumPy may call a loop for each row or element, and
// to take the GIL each time would make it wait for every other thread.
struct CallState {
  bool is_open = false;
  enum : char { unknown, ours, stock } choice = unknown;
  std::exception_ptr error;  // a loop cannot return one
};

CallState& call_state();

// Asks Python only while some thread has chosen stock, and then once for each call.
bool uses_stock();

// Sets Python's error to match. It needs the GIL.
void raise(const std::exception_ptr& error);

// Runs the whole of a call from Python, whose loops `body` may reach.
template <class Body>
PyObject* run_call(const Body& body) {
  CallState& state = call_state();
  CallState outer = std::exchange(state, {true, CallState::unknown, nullptr});
  PyObject* result = nullptr;
  try {
    result = body();
  } catch (const std::exception&) {
    state.error = std::current_exception();
  }
  const CallState own = std::exchange(state, std::move(outer));
  if (!own.error) return result;
  Py_XDECREF(result);
  return raise(own.error), nullptr;
}

}  // namespace samebits::numpy
