// Walks a job in blocks that stay in the first-level cache, so that a formula of many steps reads
// and writes memory once.
#include "cpu/formulas/program.h"

#include <algorithm>
#include <utility>

#include "cpu/elements.h"
#include "cpu/formulas/chains.h"
#include "cpu/formulas/cursor.h"
#include "cpu/formulas/steps.h"
#include "cpu/functions/half_tables.h"
#include "cpu/parallel.h"
#include "cpu/scratch.h"
#include "cpu/vector.h"

namespace samebits {
namespace {

constexpr int64_t kBlockBytes = 2048;
constexpr int64_t kLongRun = 96;       // from here, reading a run in place beats joining several
constexpr int64_t kLeastColumns = 16;  // a cache line of floats
constexpr int64_t kLongestColumn = 1 << 13;  // keeps a register within a megabyte
constexpr int64_t kWorthTable = 1 << 13;     // a few such calls repay the filling of a table
constexpr int64_t kShortPeriod = 16;         // a register has this much room to spare
constexpr int64_t kLongRepeat = 200;  // from here, a value that a block repeats is not written out
constexpr int64_t kTaskBlocks = 8;
constexpr int kMostChains = 8;
constexpr int64_t kLongestRow = int64_t{1} << 48;  // the registers' size cannot overflow
constexpr int64_t kElementsBetweenInterrupts = 1 << 16;

// Where a block holds its rows as columns, the views have lost the dimension along the row. These
// were its strides.
struct Columns {
  int64_t operand_strides[kMaxOperands], result_strides[kMaxResults];
};

// Whether a view repeats one short run, as a value for each of a few channels does. A register that
// is filled with it once serves every block, from some offset.
bool has_short_period(const View& view) {
  return view.ndim == 2 && view.strides[0] == 0 && run_length(view) <= kShortPeriod;
}

// Whether two results are the parts of one complex tensor.
bool are_parts(const View& re, const View& im) {
  return (re.dtype == Dtype::float32 || re.dtype == Dtype::float64) && im.dtype == re.dtype &&
         run_stride(re) == 2 && im.data == re.data + size_of(re.dtype) && im.ndim == re.ndim &&
         std::equal(re.sizes, re.sizes + re.ndim, im.sizes) &&
         std::equal(re.strides, re.strides + re.ndim, im.strides);
}

// Unlike a vector's constructor, this does no arithmetic, which would change a signalling NaN.
template <class T>
SB_INLINE Vec<T> repeated(T x) {
  return from_bits(decltype(to_bits(Vec<T>()))(to_bits(x)));
}

// Reads runs of a view that lie `step` bytes apart. It may write up to a vector past their end.
template <class T>
SB_INLINE void read_rows(T* to, const char* from, const View& view, int64_t run, int64_t runs,
                         int64_t step) {
  using V = Vec<T>;
  const auto for_each_row = [&](auto read) {
    for (int64_t r = 0; r < runs; ++r) read(to + r * run, from + r * step);
  };
  const int64_t stride = run_stride(view);
  const auto as_t = [](const char* row) { return reinterpret_cast<const T*>(row); };
  if (stride == 0) {
    for_each_row([&](T* out, const char* row) {
      view.dtype == kDtypeOf<T> ? static_cast<void>(*out = *as_t(row))
                                : read_elements(out, row, view.dtype, 0, 1);
      const V value = repeated(*out);
      for (int64_t i = 0; i < run; i += V::size) value.store(out + i);
    });
  } else if (view.dtype != kDtypeOf<T> || run >= kLongRun) {
    for_each_row(
        [&](T* out, const char* row) { read_elements(out, row, view.dtype, stride, run); });
  } else if (stride == 1 && run >= V::size) {
    for_each_row([&](T* out, const char* row) {
      for (int64_t i = 0; i < run; i += V::size) {
        const int64_t at = std::min(i, run - V::size);
        V::load(as_t(row) + at).store(out + at);
      }
    });
  } else {
    for (int64_t i = 0; i < run; ++i) {
      for_each_row([&](T* out, const char* row) { out[i] = as_t(row)[i * stride]; });
    }
  }
}

// Whether step i expands a value for each row, and only the next step reads that, as run_by_rows
// can.
bool is_read_by_row(const Program& program, int i) {
  const Step *expand = program.steps + i, *next = expand + 1,
             *end = program.steps + program.step_count;
  if (expand->opcode != Opcode::expand || expand->result >= 0 || next == end || next->per_row ||
      !runs_by_rows(next->opcode) || next->sources[1] != expand->target ||
      next->sources[0] == expand->target) {
    return false;
  }
  for (const Step* step = next; step->target != expand->target && ++step != end;) {
    if (std::count(step->sources, step->sources + 3, expand->target)) return false;
  }
  return true;
}

// The first of the last steps that may write their results straight to memory: no step after it
// reads an operand, which it might have overwritten. A row step may read its sources again after
// writing, so it is not among them.
int first_direct_result(const Program& program) {
  const auto is_operand = [&](int reg) { return reg >= 0 && reg < program.operand_count; };
  int first = program.step_count;
  while (first > 0 && program.steps[first - 1].result >= 0 && !program.steps[first - 1].per_row) {
    const int32_t* sources = program.steps[--first].sources;
    if (std::any_of(sources, sources + 3, is_operand)) break;
  }
  return first;
}

// Works through a range of rows. Without row steps, each element is a row of its own.
template <class T>
class Interpreter {
 public:
  Interpreter(const Program& program, const Job& job, const Columns* columns, int64_t length,
              int64_t block_rows)
      : program_(program),
        job_(job),
        columns_(columns),
        length_(length),
        block_rows_(block_rows),
        capacity_(block_rows * std::max<int64_t>(length, 1)),
        pitch_(round_up(capacity_, 16) + kShortPeriod),
        memory_(pitch_ * program.register_count) {}

  void run(int64_t row, int64_t end) {
    start(row);
    if (!columns_ && (end - row) * length_ >= 1 << 15 && length_ <= 4096) choose_prefetched();
    const bool is_cast = program_.step_count == 1 && program_.steps[0].opcode == Opcode::copy &&
                         program_.operand_count == 1 && varying_count_ == 1 && !job_.by_rows;
    for (int64_t rows, unchecked = 0; row < end; row += rows) {
      rows = next_block(end - row);
      if ((unchecked += capacity_) > kElementsBetweenInterrupts) check_interrupt(), unchecked = 0;
      for (int k = 0; k < periodic_count_; ++k) {
        const int i = periodic_[k];
        registers_[i] = buffer(i) + row * length_ % run_length(job_.operands[i].view);
      }
      if (columns_) {
        read_columns(rows);
        run_steps(rows);
        write_columns(rows);
      } else if (is_cast) {
        cast(rows);
      } else {
        read_operands(rows * length_);
        write_results(rows, run_steps(rows));
      }
    }
  }

 private:
  static constexpr int kBrief = kBriefBytes / sizeof(T);

  T* buffer(int reg) const { return memory_.data() + reg * pitch_; }
  int64_t result_length(int i) const { return program_.results[i]->per_row ? 1 : length_; }

  void start(int64_t row) {
    for (int reg = 0; reg < program_.register_count; ++reg) registers_[reg] = buffer(reg);
    for (int i = 0; i < program_.operand_count; ++i) {
      const JobOperand& operand = job_.operands[i];
      if (operand.is_number) {
        std::fill_n(buffer(i), capacity_, static_cast<T>(operand.number));
        uniform_ |= uint64_t{1} << i;
      } else if (length_ > 0 && is_uniform(operand.view) &&
                 !(columns_ && columns_->operand_strides[i])) {
        read_elements(buffer(i), operand.view.data, operand.view.dtype, 0, capacity_);
        uniform_ |= uint64_t{1} << i;
      } else if (length_ > 0 && !columns_ && has_short_period(operand.view)) {
        periodic_[periodic_count_++] = i;
        const View& view = operand.view;
        read_elements(buffer(i), view.data, view.dtype, run_stride(view), run_length(view));
        for (int64_t k = run_length(view); k < capacity_ + kShortPeriod; ++k) {
          buffer(i)[k] = buffer(i)[k - run_length(view)];
        }
      } else if (length_ > 0) {
        varying_[varying_count_++] = i;
        operands_[i].start(operand.view, columns_ ? row : row * length_);
      }
    }
    for (int i = 0; i < program_.result_count; ++i) {
      results_[i].start(job_.results[i], columns_ ? row : row * result_length(i));
    }
    for (int i = 0; i < program_.step_count; ++i) {
      const Step& step = program_.steps[i];
      if (i < 64 && !columns_ && length_ >= 16 && is_read_by_row(program_, i)) {
        absorbed_ |= uint64_t{1} << i;
      }
      if (step.opcode != Opcode::constant) continue;
      uniform_ |= uint64_t{1} << step.target;
      std::fill_n(buffer(step.target), capacity_, static_cast<T>(step.constant));
    }
    for (int i = 0; i < program_.step_count && chain_count_ < kMostChains && length_ > 0; ++i) {
      if (find_chain(program_, i, uniform_, chains_[chain_count_]))
        i = chains_[chain_count_++].last;
    }
    first_direct_ = first_direct_result(program_);
  }

  // A block ends where a long run does, so that the run can be used in place.
  int64_t next_block(int64_t rows_left) const {
    int64_t rows = std::min(block_rows_, rows_left);
    for (int k = 0; !job_.by_rows && k < varying_count_; ++k) {
      const View& view = job_.operands[varying_[k]].view;
      if ((run_stride(view) == 1 && run_length(view) >= kLongRun) ||
          (run_stride(view) == 0 && run_length(view) >= 2 * block_rows_)) {
        rows = std::min(rows, operands_[varying_[k]].left_in_run());
      }
    }
    return rows;
  }

  // Where a register gets the few copies of a value that it holds throughout this block.
  T* make_brief(int reg) {
    brief_ |= uint64_t{1} << reg;
    registers_[reg] = briefs_[reg];
    return briefs_[reg];
  }

  void use_buffer(int reg) { brief_ &= ~(uint64_t{1} << reg), registers_[reg] = buffer(reg); }

  // For a reader that needs all copies.
  void write_out(int reg, int64_t count) {
    if (reg < 0 || !(brief_ >> reg & 1)) return;
    std::fill_n(buffer(reg), count, briefs_[reg][0]);
    use_buffer(reg);
  }

  void read_operands(int64_t count) {
    for (int k = 0; k < varying_count_; ++k) {
      const int i = varying_[k];
      if ((registers_[i] = operands_[i].template take_in_place<T>(count))) continue;
      const View& view = job_.operands[i].view;
      if (count >= kLongRepeat && run_stride(view) == 0 && operands_[i].left_in_run() >= count) {
        operands_[i].take_runs(count, [&](const char* from, int64_t, int64_t) {
          read_rows(make_brief(i), from, view, kBrief, 1, 0);
        });
        continue;
      }
      use_buffer(i);
      operands_[i].take_rows(count, [&](const char* from, int64_t done, auto... shape) {
        read_rows(buffer(i) + done, from, view, shape...);
      });
    }
  }

  // Reading and writing convert, so a cast needs no step, and a buffer only if neither side is T.
  void cast(int64_t count) {
    const View &x = job_.operands[0].view, &out = job_.results[0];
    if (T* to = results_[0].template take_in_place<T>(count)) {
      return operands_[0].take_runs(count, [&](const char* from, int64_t done, int64_t run) {
        read_elements(to + done, from, x.dtype, run_stride(x), run);
      });
    }
    read_operands(count);
    write_out(0, count);
    results_[0].take_runs(count, [&](char* to, int64_t done, int64_t run) {
      write_elements(to, out.dtype, run_stride(out), registers_[0] + done, run);
    });
  }

  void read_columns(int64_t rows) {
    for (int k = 0; k < varying_count_; ++k) {
      const int i = varying_[k];
      const View& view = job_.operands[i].view;
      const int64_t step = columns_->operand_strides[i] * size_of(view.dtype);
      operands_[i].take_runs(rows, [&](const char* from, int64_t done, int64_t run) {
        for (int64_t j = 0; j < length_; ++j) {
          read_elements(buffer(i) + j * rows + done, from + j * step, view.dtype, run_stride(view),
                        run);
        }
      });
    }
  }

  void write_columns(int64_t rows) {
    for (int i = 0; i < program_.result_count; ++i) {
      const View& view = job_.results[i];
      const T* values = buffer(program_.results[i]->target);
      const int64_t step = columns_->result_strides[i] * size_of(view.dtype);
      results_[i].take_runs(rows, [&](char* to, int64_t done, int64_t run) {
        for (int64_t j = 0; j < result_length(i); ++j) {
          write_elements(to + j * step, view.dtype, run_stride(view), values + j * rows + done,
                         run);
        }
      });
    }
  }

  // Gives a bit for each result that its step wrote in place.
  unsigned run_steps(int64_t rows) {
    unsigned written = 0;
    const T* of_rows = nullptr;
    const Chain* chain = chains_;
    for (int i = 0; i < program_.step_count; ++i) {
      const Step& step = program_.steps[i];
      const auto source = [&](int k) {
        return step.sources[k] < 0 ? nullptr : registers_[step.sources[k]];
      };
      if (step.opcode == Opcode::expand && is_absorbed(i)) {
        of_rows = source(0);
        continue;
      }
      T* in_place = nullptr;
      if (i >= first_direct_ && !columns_ && !(job_.in_order && i + 1 < program_.step_count)) {
        in_place = results_[step.result].template take_in_place<T>(rows * length_);
        written |= unsigned{in_place != nullptr} << step.result;
      }
      for (int k = 0; k < prefetched_count_; ++k) {
        prefetched_[k]->prefetch(rows * length_, i, program_.step_count);
      }
      if (chain != chains_ + chain_count_ && chain->first == i) {
        i = chain->last;
        for (int reg : {chain->start, chain->factor}) write_out(reg, rows * length_);
        (chain->factor < 0 ? run_chain<false, T>
                           : run_chain<true, T>)(*chain, registers_,
                                                 buffer(program_.steps[i].target), rows * length_);
        use_buffer(program_.steps[i].target), ++chain;
        continue;
      }
      if (step.opcode == Opcode::fma && run_polynomial(i, rows * length_)) continue;
      if (step.opcode == Opcode::expand && rows == 1 && length_ >= kLongRepeat && step.result < 0) {
        const T value = *source(0);
        std::fill_n(make_brief(step.target), kBrief, value);
        continue;
      }
      if (brief_ && (of_rows || !reads_briefly<T>(step.opcode, rounding_of(step)))) {
        for (int k = 0; k < (of_rows ? 1 : 3); ++k) write_out(step.sources[k], rows * length_);
      }
      const auto repeats = [&](int k) -> unsigned {
        return step.sources[k] >= 0 && (uniform_ | brief_) >> step.sources[k] & 1;
      };
      T* const out = in_place ? in_place : buffer(step.target);
      if (of_rows) {
        run_by_rows(step.opcode, source(0), std::exchange(of_rows, nullptr), out, rows, length_);
      } else {
        run_step<T>(
            step, source(0), source(1), source(2), out,
            {rows, length_, columns_ != nullptr, repeats(0) | repeats(1) << 1 | repeats(2) << 2},
            rounding_of(step), tally_);
      }
      use_buffer(step.target);
    }
    return written;
  }

  bool is_absorbed(int i) const { return i < 64 && absorbed_ >> i & 1; }

  // Where step i begins Horner's rule with constant coefficients, runs that and moves i to its end.
  bool run_polynomial(int& i, int64_t count) {
    const Step& first = program_.steps[i];
    T coefficients[kMaxRegisters];
    int degree = 0, last = i;
    for (int k = i; k < program_.step_count && degree < kMaxRegisters; ++k) {
      const Step& step = program_.steps[k];
      if (step.opcode == Opcode::constant) continue;
      const bool goes_on =
          k == i || (step.sources[0] == first.target && step.target == first.target &&
                     step.sources[1] == first.sources[1] && step.sources[1] != first.target);
      if (step.opcode != Opcode::fma || step.per_row || step.result >= 0 || !goes_on ||
          !(uniform_ >> step.sources[2] & 1)) {
        break;
      }
      coefficients[degree++] = *registers_[step.sources[2]], last = k;
    }
    if (degree < 2) return false;
    for (int k = 0; k < 2; ++k) write_out(first.sources[k], count);
    run_horner(registers_[first.sources[0]], registers_[first.sources[1]], coefficients, degree,
               buffer(first.target), count);
    use_buffer(first.target), i = last;
    return true;
  }

  // Memory would stand idle during the steps, so each fetches a share of what comes next.
  void choose_prefetched() {
    const auto choose = [&](const View& view, const ViewCursor& cursor) {
      if (view.ndim == 1 && run_stride(view) == 1) prefetched_[prefetched_count_++] = &cursor;
    };
    for (int k = 0; k < varying_count_; ++k) {
      choose(job_.operands[varying_[k]].view, operands_[varying_[k]]);
    }
    for (int i = 0; i < program_.result_count; ++i) {
      const auto is_result = [&](int k) {
        return job_.operands[k].view.data == job_.results[i].data;
      };
      if (!program_.results[i]->per_row &&
          std::none_of(varying_, varying_ + varying_count_, is_result)) {
        choose(job_.results[i], results_[i]);
      }
    }
  }

  Dtype rounding_of(const Step& step) const {
    const int result = step.opcode == Opcode::narrow ? 0 : step.result;
    const Dtype dtype = result < 0 ? kDtypeOf<T> : job_.results[result].dtype;
    return is_float(dtype) && dtype != Dtype::float64 ? dtype : kDtypeOf<T>;
  }

  void write_results(int64_t rows, unsigned written) {
    if (writes_complex_) {
      const T *re = buffer(program_.results[0]->target), *im = buffer(program_.results[1]->target);
      return results_[0].take_runs(rows, [&](char* to, int64_t done, int64_t run) {
        write_complex(to, job_.results[0].dtype, re + done, im + done, run);
      });
    }
    for (int i = 0; i < program_.result_count; ++i) {
      const Step* step = program_.results[i];
      if (written >> i & 1) continue;
      const View& view = job_.results[i];
      results_[i].take_runs(rows * result_length(i), [&](char* to, int64_t done, int64_t run) {
        write_elements(to, view.dtype, run_stride(view), buffer(step->target) + done, run);
      });
    }
  }

  const Program& program_;
  const Job& job_;
  const Columns* columns_;  // or null
  const int64_t length_, block_rows_, capacity_, pitch_;
  Scratch<T, 12 * kBlockBytes> memory_;
  const T* registers_[kMaxRegisters];
  ViewCursor operands_[kMaxOperands], results_[kMaxResults];
  int varying_[kMaxOperands], varying_count_ = 0;
  int periodic_[kMaxOperands], periodic_count_ = 0;
  uint64_t uniform_ = 0;   // a bit for each register that always holds one value throughout
  uint64_t absorbed_ = 0;  // a bit for each of the first steps that is_read_by_row
  uint64_t brief_ = 0;     // a bit for each register that is in `briefs_`
  alignas(64) T briefs_[kMaxRegisters][kBrief];
  Chain chains_[kMostChains];
  int chain_count_ = 0, first_direct_ = 0;
  const ViewCursor* prefetched_[kMaxOperands + kMaxResults];
  int prefetched_count_ = 0;
  const bool writes_complex_ = program_.result_count == 2 && !job_.by_rows && !job_.in_order &&
                               are_parts(job_.results[0], job_.results[1]);
  Tally tally_;
};

template <class T>
void run_as(const Program& program, const Job& job, const Columns* columns, int64_t rows,
            int64_t length) {
  int64_t block_rows = std::max<int64_t>(kBlockBytes / sizeof(T) / std::max<int64_t>(length, 1), 1);
  if (columns) block_rows = round_up(block_rows, kLeastColumns);
  const int64_t grain = length > 4096 ? block_rows : kTaskBlocks * block_rows;
  parallel_ranges(rows, job.in_order ? rows : grain, [&](int64_t begin, int64_t end) {
    Interpreter<T>(program, job, columns, length, std::min(block_rows, end - begin))
        .run(begin, end);
  });
}

// Whether the next row lies beside a row's element, where its own next element does not.
bool runs_across(View view) {
  if (view.strides[--view.ndim] <= 1) return false;
  coalesce(view);
  return run_stride(view) == 1 && run_length(view) >= kLeastColumns / 2;
}

// Decides by the first tensor whether blocks hold columns, and if so takes the row out of the
// views.
bool take_columns(const Program& program, Job& job, int64_t length, Columns& columns) {
  if (job.in_order || job.row_dims > 1 || length < 2 || length > kLongestColumn) return false;
  const JobOperand *operands = job.operands, *end = operands + program.operand_count;
  const JobOperand* first =
      std::find_if(operands, end, [](const JobOperand& x) { return !x.is_number; });
  if (first == end || !runs_across(first->view)) return false;
  const auto take = [](View& view) { return view.strides[--view.ndim]; };
  for (int i = 0; i < program.operand_count; ++i) {
    if (!operands[i].is_number) columns.operand_strides[i] = take(job.operands[i].view);
  }
  for (int i = 0; i < program.result_count; ++i) columns.result_strides[i] = take(job.results[i]);
  return true;
}

// Runs a program that is one function of 16-bit floats from its table, if it has one.
bool look_up(const Program& program, const Job& job, int64_t count) {
  const View &x = job.operands[0].view, &out = job.results[0];
  if (count < kWorthTable || program.step_count != 1 || program.operand_count != 1 ||
      program.steps[0].opcode != Opcode::function || job.operands[0].is_number || job.by_rows ||
      job.in_order || !is_float(out.dtype) || size_of(out.dtype) != 2 || x.dtype != out.dtype ||
      out.ndim != 1 || tiers.first != 1) {
    return false;
  }
  const uint16_t* table = half_table(program.steps[0].function, out.dtype);
  if (!table) return false;
  parallel_ranges(count, kWorthTable, [&](int64_t begin, int64_t end) {
    ViewCursor cursor;
    cursor.start(x, begin);
    cursor.take_runs(end - begin, [&](const char* address, int64_t done, int64_t run) {
      const int64_t from_stride = run_stride(x), to_stride = run_stride(out);
      const auto* from = reinterpret_cast<const uint16_t*>(address);
      auto* to = reinterpret_cast<uint16_t*>(out.data) + (begin + done) * to_stride;
#pragma GCC unroll 8
      for (int64_t i = 0; i < run; ++i) to[i * to_stride] = table[from[i * from_stride]];
    });
  });
  tiers.outputs += count;
  return true;
}

}  // namespace

void run_program(const Program& program, Job& job) {
  Shape row;
  for (; job.by_rows && row.ndim < job.row_dims; ++row.ndim) {
    row.sizes[row.ndim] = job.shape.sizes[--job.shape.ndim];
  }
  const int64_t rows = job.shape.numel(), length = row.numel();
  if (rows == 0) return;
  if (length > kLongestRow) throw std::bad_alloc();
  Columns strides;
  const Columns* columns = take_columns(program, job, length, strides) ? &strides : nullptr;
  for (int i = 0; i < program.operand_count; ++i) {
    if (!job.operands[i].is_number) coalesce(job.operands[i].view);
  }
  for (int i = 0; i < program.result_count; ++i) coalesce(job.results[i]);
  if (look_up(program, job, rows)) return;
  (job.wide ? run_as<double> : run_as<float>)(program, job, columns, rows, length);
}

}  // namespace samebits
