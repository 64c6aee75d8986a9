// Walks a job in blocks that stay in the first-level cache, so that a formula of many steps reads
// and writes memory once.
#include "cpu/formulas/program.h"

#include <algorithm>

#include "cpu/elements.h"
#include "cpu/formulas/steps.h"
#include "cpu/parallel.h"
#include "cpu/scratch.h"

namespace samebits {
namespace {

constexpr int64_t kBlockBytes = 2048;
constexpr int64_t kLongRun = 96;  // from here, reading a run in place beats joining several
constexpr int64_t kLineBytes = 64;
constexpr int64_t kTaskBlocks = 8;
constexpr int64_t kLongestRow = int64_t{1} << 48;  // the registers' size cannot overflow
constexpr int64_t kElementsBetweenInterrupts = 1 << 16;

// Drops dimensions of size 1 and joins neighbours that this view alone can walk as one.
void coalesce(View& view) {
  int kept = 0;
  for (int d = 0; d < view.ndim; ++d) {
    if (view.sizes[d] == 1) continue;
    if (kept > 0 && view.strides[kept - 1] == view.sizes[d] * view.strides[d]) {
      view.sizes[kept - 1] *= view.sizes[d];
    } else {
      view.sizes[kept++] = view.sizes[d];
    }
    view.strides[kept - 1] = view.strides[d];
  }
  if (kept == 0) view.sizes[0] = 1, view.strides[0] = 0;
  view.ndim = std::max(kept, 1);
}

int64_t run_length(const View& view) { return view.sizes[view.ndim - 1]; }
int64_t run_stride(const View& view) { return view.strides[view.ndim - 1]; }
bool is_uniform(const View& view) { return view.ndim == 1 && view.strides[0] == 0; }

// A place in a coalesced view that moves on in logical order.
class Cursor {
 public:
  void start(const View& view, int64_t position) {
    view_ = &view, offset_ = 0;
    for (int d = view.ndim - 1; d >= 0; --d) {
      index_[d] = position ? position % view.sizes[d] : 0;
      position = position ? position / view.sizes[d] : 0;
      offset_ += index_[d] * view.strides[d];
    }
  }

  int64_t left_in_run() const { return run_length(*view_) - index_[view_->ndim - 1]; }

  // Asks the cache for a share of the next `count` elements, if they are contiguous.
  void prefetch(int64_t count, int share, int shares) const {
    if (run_stride(*view_) != 1 || view_->ndim != 1) return;
    const int64_t size = size_of(view_->dtype);
    const int64_t lines = ceil_div(std::min(count, left_in_run()) * size, kLineBytes);
    const char* first = view_->data + offset_ * size;
    for (int64_t line = lines * share / shares; line < lines * (share + 1) / shares; ++line) {
      __builtin_prefetch(first + line * kLineBytes);
    }
  }

  // The next `count` elements where they lie, if they are contiguous and of type T.
  template <class T>
  T* take_in_place(int64_t count) {
    const bool usable = view_->dtype == kDtypeOf<T> && run_stride(*view_) == 1;
    return usable && count <= left_in_run() ? reinterpret_cast<T*>(take(count)) : nullptr;
  }

  // Calls visit(address, elements so far, elements) for each run in the next `count` elements.
  template <class Visit>
  void take_runs(int64_t count, Visit visit) {
    for (int64_t done = 0, run; done < count; done += run) {
      run = std::min(count - done, left_in_run());
      visit(take(run), done, run);
    }
  }

 private:
  char* take(int64_t count) {
    char* address = view_->data + offset_ * size_of(view_->dtype);
    for (int d = view_->ndim - 1; d >= 0; --d, count = 1) {
      index_[d] += count, offset_ += count * view_->strides[d];
      if (index_[d] < view_->sizes[d]) break;
      offset_ -= index_[d] * view_->strides[d], index_[d] = 0;
    }
    return address;
  }

  const View* view_;
  int64_t offset_, index_[kMaxDims];
};

// Works through a range of rows. Without row steps, each element is a row of its own.
template <class T>
class Interpreter {
 public:
  Interpreter(const Program& program, const Job& job, int64_t length, int64_t block_rows)
      : program_(program),
        job_(job),
        length_(length),
        block_rows_(block_rows),
        capacity_(block_rows * std::max<int64_t>(length, 1)),
        pitch_(round_up(capacity_, 16) + 16),
        memory_(pitch_ * program.register_count) {}

  void run(int64_t row, int64_t end) {
    start(row);
    prefetches_ = (end - row) * length_ >= 1 << 15 && length_ <= 4096;
    for (int64_t rows, unchecked = 0; row < end; row += rows) {
      rows = next_block(end - row);
      if ((unchecked += capacity_) > kElementsBetweenInterrupts) check_interrupt(), unchecked = 0;
      read_operands(rows * length_);
      write_results(rows, run_steps(rows));
    }
  }

 private:
  T* buffer(int reg) const { return memory_.data() + reg * pitch_; }
  int64_t result_length(int i) const { return program_.results[i]->per_row ? 1 : length_; }

  void start(int64_t row) {
    for (int reg = 0; reg < program_.register_count; ++reg) registers_[reg] = buffer(reg);
    for (int i = 0; i < program_.operand_count; ++i) {
      const Operand& operand = job_.operands[i];
      if (operand.is_number) {
        std::fill_n(buffer(i), capacity_, static_cast<T>(operand.number));
      } else if (length_ > 0 && is_uniform(operand.view)) {
        read_elements(buffer(i), operand.view.data, operand.view.dtype, 0, capacity_);
      } else if (length_ > 0) {
        varying_[varying_count_++] = i;
        operands_[i].start(operand.view, row * length_);
      }
    }
    for (int i = 0; i < program_.result_count; ++i) {
      results_[i].start(job_.results[i], row * result_length(i));
    }
    for (int i = 0; i < program_.step_count; ++i) {
      const Step& step = program_.steps[i];
      if (step.opcode != Opcode::constant) continue;
      std::fill_n(buffer(step.target), capacity_, static_cast<T>(step.constant));
    }
  }

  // A block ends where a long run does, so that the run can be used in place.
  int64_t next_block(int64_t rows_left) const {
    int64_t rows = std::min(block_rows_, rows_left);
    for (int k = 0; !job_.by_rows && k < varying_count_; ++k) {
      const View& view = job_.operands[varying_[k]].view;
      if (run_stride(view) == 1 && run_length(view) >= kLongRun) {
        rows = std::min(rows, operands_[varying_[k]].left_in_run());
      }
    }
    return rows;
  }

  void read_operands(int64_t count) {
    for (int k = 0; k < varying_count_; ++k) {
      const int i = varying_[k];
      if ((registers_[i] = operands_[i].template take_in_place<T>(count))) continue;
      const View& view = job_.operands[i].view;
      registers_[i] = buffer(i);
      operands_[i].take_runs(count, [&](const char* from, int64_t done, int64_t run) {
        read_elements(buffer(i) + done, from, view.dtype, run_stride(view), run);
      });
    }
  }

  // Tells whether the last step wrote its result in place; no later step could miss what it
  // overwrote. A row step may read its sources again after writing, so it never does.
  bool run_steps(int64_t rows) {
    T* in_place = nullptr;
    for (int i = 0; i < program_.step_count; ++i) {
      const Step& step = program_.steps[i];
      const auto source = [&](int k) {
        return step.sources[k] < 0 ? nullptr : registers_[step.sources[k]];
      };
      if (i == program_.step_count - 1 && step.result >= 0 && !step.per_row) {
        in_place = results_[step.result].template take_in_place<T>(rows * length_);
      }
      if (prefetches_) prefetch(rows * length_, i);
      run_step<T>(step, source(0), source(1), source(2), in_place ? in_place : buffer(step.target),
                  rows, length_, rounding_of(step), tally_);
    }
    return in_place;
  }

  // Memory would stand idle during the steps, so each fetches a share of what comes next.
  void prefetch(int64_t count, int step) const {
    for (int k = 0; k < varying_count_; ++k) {
      operands_[varying_[k]].prefetch(count, step, program_.step_count);
    }
    for (int i = 0; i < program_.result_count; ++i) {
      if (!program_.results[i]->per_row) results_[i].prefetch(count, step, program_.step_count);
    }
  }

  Dtype rounding_of(const Step& step) const {
    const int result = step.opcode == Opcode::narrow ? 0 : step.result;
    const Dtype dtype = result < 0 ? kDtypeOf<T> : job_.results[result].dtype;
    return is_float(dtype) && dtype != Dtype::float64 ? dtype : kDtypeOf<T>;
  }

  void write_results(int64_t rows, bool last_is_written) {
    for (int i = 0; i < program_.result_count; ++i) {
      const Step* step = program_.results[i];
      if (last_is_written && step == program_.steps + program_.step_count - 1) continue;
      const View& view = job_.results[i];
      results_[i].take_runs(rows * result_length(i), [&](char* to, int64_t done, int64_t run) {
        write_elements(to, view.dtype, run_stride(view), buffer(step->target) + done, run);
      });
    }
  }

  const Program& program_;
  const Job& job_;
  const int64_t length_, block_rows_, capacity_, pitch_;
  Scratch<T, 12 * kBlockBytes> memory_;
  const T* registers_[kMaxRegisters];
  Cursor operands_[kMaxOperands], results_[kMaxResults];
  int varying_[kMaxOperands], varying_count_ = 0;
  bool prefetches_ = false;
  Tally tally_;
};

template <class T>
void run_as(const Program& program, const Job& job, int64_t rows, int64_t length) {
  const int64_t block_rows =
      std::max<int64_t>(kBlockBytes / sizeof(T) / std::max<int64_t>(length, 1), 1);
  parallel_ranges(
      rows,
      job.in_order    ? rows
      : length > 4096 ? 1
                      : kTaskBlocks * block_rows,
      [&](int64_t begin, int64_t end) {
        Interpreter<T>(program, job, length, std::min(block_rows, end - begin)).run(begin, end);
      });
}

}  // namespace

void run_program(const Program& program, Job& job) {
  const int64_t length = job.by_rows ? job.shape.sizes[--job.shape.ndim] : 1;
  const int64_t rows = job.shape.numel();
  if (rows == 0) return;
  if (length > kLongestRow) throw std::bad_alloc();
  for (int i = 0; i < program.operand_count; ++i) {
    if (!job.operands[i].is_number) coalesce(job.operands[i].view);
  }
  for (int i = 0; i < program.result_count; ++i) coalesce(job.results[i]);
  job.wide ? run_as<double>(program, job, rows, length) : run_as<float>(program, job, rows, length);
}

}  // namespace samebits
