// Taking and giving up the GIL, in threads that may outlive the interpreter.
//
// Before 3.14, Python ends a daemon thread that asks for the GIL during shutdown, by unwinding its
// stack. Through a destructor that aborts the process. So such a thread waits for the end instead.
#pragma once

#include <Python.h>

#include <chrono>
#include <thread>

namespace samebits {

[[noreturn]] inline void wait_for_exit() {
  for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
}

template <class Take>
__attribute__((noinline)) void take_gil(const Take& take) {
  struct Guard {
    bool has_returned = false;
    ~Guard() {
      if (!has_returned) wait_for_exit();
    }
  } guard;
  take();
  guard.has_returned = true;
}

// Holds the GIL, whether or not the thread did before.
class Gil {
 public:
  Gil() {
    take_gil([&] { state_ = PyGILState_Ensure(); });
    was_running_ = Py_IsInitialized();
  }
  ~Gil() {
    if (was_running_ && !Py_IsInitialized()) wait_for_exit();  // Python code had let go of it
    PyGILState_Release(state_);
  }
  Gil(const Gil&) = delete;
  Gil& operator=(const Gil&) = delete;

 private:
  PyGILState_STATE state_;
  bool was_running_;
};

class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  ~WithoutGil() {
    take_gil([&] { PyEval_RestoreThread(state_); });
  }
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

 private:
  PyThreadState* state_;
};

}  // namespace samebits
