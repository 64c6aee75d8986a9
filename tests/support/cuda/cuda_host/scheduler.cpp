// Runs a grid on the host: one block at a time, and each thread until it has to wait. That order is
// as unfair as a GPU may be, so a missing barrier shows as a wrong result.
// It is built without _FORTIFY_SOURCE, whose longjmp refuses to change stacks, and after model.h.
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <memory>
#include <vector>

namespace host {

Place place;

namespace {

constexpr int kWarp = 32, kMostThreads = 1024, kStackBytes = 1 << 19;

enum class State { fresh, ready, at_barrier, at_shuffle, done };

struct Fiber {
  jmp_buf resume;
  ucontext_t start;
  std::unique_ptr<char[]> stack{new char[kStackBytes]};
};

struct Thread {
  State state;
  Fiber* fiber;
  uint64_t offered, received;
  int source_lane;
};

Thread threads[kMostThreads];
std::vector<Fiber*> idle;
Fiber* running;
jmp_buf scheduler;
const Kernel* kernel;
const void* parameters;
const char* failure;

void wait(State state) {
  threads[place.thread].state = state;
  if (!_setjmp(running->resume)) _longjmp(scheduler, 1);
}

void run_threads() {
  for (;;) {
    kernel->body(parameters);
    idle.push_back(running);
    wait(State::done);
  }
}

void advance(int index) {
  Thread& thread = threads[place.thread = index];
  if (_setjmp(scheduler)) return;
  if (thread.state == State::fresh && idle.empty()) {
    running = thread.fiber = new Fiber;
    getcontext(&running->start);
    running->start.uc_stack.ss_sp = running->stack.get();
    running->start.uc_stack.ss_size = kStackBytes;
    makecontext(&running->start, run_threads, 0);
    setcontext(&running->start);
  }
  if (thread.state == State::fresh) thread.fiber = idle.back(), idle.pop_back();
  _longjmp((running = thread.fiber)->resume, 1);
}

// Until each lane has ended or is at a barrier.
void run_warp(int first, bool backwards) {
  const int lanes = std::min(kWarp, place.threads - first);
  for (;;) {
    int shuffling = 0;
    for (int k = 0; k < lanes && !failure; ++k) {
      const int index = first + (backwards ? lanes - 1 - k : k);
      if (threads[index].state <= State::ready) advance(index);
      shuffling += threads[index].state == State::at_shuffle;
    }
    if (failure || shuffling == 0) return;
    if (shuffling < kWarp) failure = "only a part of a warp shuffles";
    for (int k = 0; k < lanes; ++k) {
      Thread& thread = threads[first + k];
      thread.received = threads[first + thread.source_lane].offered;
      thread.state = State::ready;
    }
  }
}

void run_block(bool backwards) {
  const int warps = (place.threads + kWarp - 1) / kWarp;
  for (int i = 0; i < place.threads; ++i) threads[i].state = State::fresh;
  for (int waiting = 1; waiting && !failure;) {
    for (int k = 0; k < warps; ++k) run_warp(kWarp * (backwards ? warps - 1 - k : k), backwards);
    waiting = 0;
    for (int i = 0; i < place.threads; ++i) {
      if (threads[i].state == State::at_barrier) threads[i].state = State::ready, ++waiting;
    }
    if (!failure && 0 < waiting && waiting < place.threads) {
      failure = "only a part of a block reaches a barrier";
    }
  }
}

}  // namespace

void barrier() { wait(State::at_barrier); }

uint64_t exchange(uint64_t value, int source_lane) {
  Thread& thread = threads[place.thread];
  thread.offered = value, thread.source_lane = source_lane;
  wait(State::at_shuffle);
  return thread.received;
}

void fail(const char* cause) {
  failure = cause;
  _longjmp(scheduler, 1);
}

// Gives null, or what went wrong.
extern "C" const char* launch(const Kernel* launched, int64_t blocks, int64_t block_size,
                              const char* bytes, int64_t byte_count, int64_t backwards) {
  if (byte_count != launched->parameter_bytes) return "the parameters have the wrong size";
  if (byte_count > 4096) return "the parameters are too large";
  if (block_size < 1 || block_size > std::min<int64_t>(launched->most_threads, kMostThreads)) {
    return "the kernel does not take blocks of this size";
  }
  if (blocks < 1 || blocks > INT32_MAX) return "the grid has too many blocks";
  const std::vector<char> aligned(bytes, bytes + byte_count);
  kernel = launched, parameters = aligned.data(), failure = nullptr;
  place.threads = static_cast<int>(block_size), place.blocks = blocks;
  for (int64_t k = 0; k < blocks && !failure; ++k) {
    place.block = backwards ? blocks - 1 - k : k;
    run_block(backwards);
  }
  return failure;
}

}  // namespace host
