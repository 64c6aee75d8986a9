#include "cpu/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>

#include "cpu/environment.h"

namespace samebits {
namespace {
thread_local int allowed_threads = 1;
}

int thread_count() { return allowed_threads; }
void set_thread_count(int threads) { allowed_threads = threads; }

void run_tasks(int64_t tasks, void (*run)(const void*, int64_t), const void* context) {
  // The team keeps its full size even for few tasks: OpenMP ends the threads that a team leaves
  // out.
  const int threads = allowed_threads;
  if (threads == 1 || tasks <= 1) {
    for (int64_t task = 0; task < tasks; ++task) run(context, task);
    return;
  }
  std::atomic<int64_t> next{0};
  std::atomic<bool> failed{false};
  std::exception_ptr failure;
#ifdef _OPENMP
#pragma omp parallel num_threads(threads)
#endif
  {
    const DefaultArithmetic arithmetic;
    allowed_threads = 1;
    try {
      for (int64_t task; !failed && (task = next++) < tasks;) run(context, task);
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  }
  allowed_threads = threads;
  if (failure) std::rethrow_exception(failure);
}

}  // namespace samebits
