// Starts a team in the OpenMP runtime that PyTorch has loaded.
//
// The extension links no runtime of its own: two spinning pools would fight for the cores, and
// LLVM's and Intel's end the process when they meet a second one. It makes the calls that a
// compiler would emit for `#pragma omp parallel`, through addresses that Python looks up.
#pragma once

#include <stdint.h>

namespace samebits {

// The address of GOMP_parallel.
void use_gnu_openmp(uintptr_t parallel);
// Those of __kmpc_global_thread_num, __kmpc_push_num_threads and __kmpc_fork_call, which Intel's
// runtime has too.
void use_llvm_openmp(uintptr_t thread_number, uintptr_t push_threads, uintptr_t fork);

void run_team(int threads, void (*run)(void* context), void* context);

// Calls `body`, which must not throw, once on each of at most `threads` threads, and waits for
// them. This thread is one of them, and without a runtime it is the only one.
template <class Body>
void on_team(int threads, Body body) {
  run_team(
      threads, [](void* context) { (*static_cast<Body*>(context))(); }, &body);
}

}  // namespace samebits
