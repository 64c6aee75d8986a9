#include "cpu/parallel.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <thread>
#include <utility>

#include "cpu/environment.h"
#include "cpu/openmp.h"

namespace samebits {
namespace {

thread_local int allowed_threads = 1;
thread_local const std::atomic<bool>* team_has_failed = nullptr;

// Only the caller can see Ctrl-C, so it must not sleep in OpenMP's barrier while others still work.
// Its naps make it late by a small share of the wait at most.
template <class IsOver>
void watch_until(IsOver is_over) {
  using namespace std::chrono;
  for (const auto start = steady_clock::now(); !is_over();) {
    const auto waited = steady_clock::now() - start;
    if (waited < 50us) continue;
    check_interrupt();
    if (waited < 5ms) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::min<nanoseconds>(waited / 64, 20ms));
    }
  }
}

}  // namespace

void check_interrupt() {
  if (team_has_failed && *team_has_failed) throw std::exception();  // run_tasks keeps the first
  check_signals();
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
  std::atomic<int64_t> next{0}, done{0};
  std::atomic<bool> failed{false};
  std::exception_ptr failure;
  const std::thread::id caller = std::this_thread::get_id();
  on_team(threads, [&] {
    const DefaultArithmetic arithmetic;
    allowed_threads = 1;
    const auto* const outer = std::exchange(team_has_failed, &failed);
    // A thread's first exception needs memory for the runtime's own state, or the process ends.
    [[maybe_unused]] const volatile int prepared = std::uncaught_exceptions();
    try {
      int64_t own = 0;
      for (int64_t task; !failed && (task = next++) < tasks; ++own) run(context, task);
      done += own;
      if (std::this_thread::get_id() == caller) {
        watch_until([&] { return done == tasks || failed; });
      }
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
    team_has_failed = outer;
  });
  allowed_threads = threads;
  if (failure) std::rethrow_exception(failure);
}

}  // namespace samebits
