#include "cpu/openmp.h"

namespace samebits {
namespace {

using Run = void (*)(void*);

// The ident_t of LLVM's kmp.h, for a call from an unknown place.
struct Location {
  int32_t reserved = 0;
  int32_t flags = 2;  // KMP_IDENT_KMPC
  int32_t also_reserved[2] = {};
  const char* source = ";unknown;unknown;0;0;;";
} location;

void (*gnu_parallel)(Run, void* context, unsigned threads, unsigned flags);

struct {
  int32_t (*thread_number)(Location*);
  void (*push_threads)(Location*, int32_t thread_number, int32_t threads);
  // It hands each thread two of its numbers, and then the pointers that follow.
  void (*fork)(Location*, int32_t pointers, void (*)(int32_t*, int32_t*, Run*, void*), ...);
} llvm;

template <class Function>
void point(Function& function, uintptr_t address) {
  function = reinterpret_cast<Function>(address);
}

}  // namespace

void use_gnu_openmp(uintptr_t parallel) { point(gnu_parallel, parallel); }

void use_llvm_openmp(uintptr_t thread_number, uintptr_t push_threads, uintptr_t fork) {
  gnu_parallel = nullptr;
  point(llvm.thread_number, thread_number);
  point(llvm.push_threads, push_threads);
  point(llvm.fork, fork);
}

void run_team(int threads, Run run, void* context) {
  if (threads > 1 && gnu_parallel) {
    gnu_parallel(run, context, threads, 0);
  } else if (threads > 1 && llvm.fork) {
    const auto enter = [](int32_t*, int32_t*, Run* run, void* context) { (*run)(context); };
    llvm.push_threads(&location, llvm.thread_number(&location), threads);
    llvm.fork(&location, 2, enter, &run, context);
  } else {
    run(context);
  }
}

}  // namespace samebits
