// Spreads independent tasks over PyTorch's OpenMP threads.
#pragma once

#include <stdint.h>

namespace samebits {

// The threads that the calling thread may use: 1 inside a task and for small jobs.
int thread_count();
void set_thread_count(int threads);

void run_tasks(int64_t tasks, void (*run)(const void* context, int64_t task), const void* context);

// Calls body(task) for each task below `tasks`, in any order, each in the default floating-point
// mode. The first exception stops the remaining tasks and is thrown again here.
template <class Body>
void parallel_for(int64_t tasks, const Body& body) {
  run_tasks(
      tasks, [](const void* context, int64_t task) { (*static_cast<const Body*>(context))(task); },
      &body);
}

// Calls body(begin, end) on a few ranges per thread that cover [0, count), none needlessly shorter
// than `grain`.
template <class Body>
void parallel_ranges(int64_t count, int64_t grain, const Body& body) {
  const int64_t most = thread_count() == 1 ? 1 : 4 * thread_count();
  const int64_t wanted = count / (grain > 0 ? grain : 1);
  const int64_t tasks = wanted < 1 ? 1 : wanted < most ? wanted : most;
  const int64_t share = count / tasks, extra = count % tasks;
  const auto start = [&](int64_t task) { return task * share + (task < extra ? task : extra); };
  if (count > 0) parallel_for(tasks, [&](int64_t task) { body(start(task), start(task + 1)); });
}

// Throws if the user pressed Ctrl-C, or if another task has failed. Slow loops call it often.
void check_interrupt();

// Runs Python's signal handlers now and then, and throws what they raise.
void check_signals();

}  // namespace samebits
