#include "cpu/numpy/contraction.h"

#include <stdexcept>

#include "cpu/copy.h"
#include "cpu/elements.h"
#include "cpu/numpy/exceptions.h"
#include "cpu/parallel.h"
#include "cpu/scratch.h"

namespace samebits::numpy {
namespace {

// Zeros are common, so they count only if something has underflowed on the way.
template <class T>
bool has_exceptional_sum(const Operand& out, const Axes& outputs, bool counts_zeros) {
  constexpr int64_t kRun = 512;
  const int64_t step = outputs[0].step[kOut];
  const bool is_plain = out.dtype == kDtypeOf<T> && step == 1;
  T buffer[kRun], ones[kRun];
  if (counts_zeros) std::fill_n(ones, std::min(kRun, outputs[0].size), T(1));
  bool found = false;
  for_each_run(outputs, 0, outputs.size(), kRun, [&](const Offsets& at, int64_t count) {
    char* const data = out.data + at[kOut] * size_of(out.dtype);
    T* const sums = is_plain ? reinterpret_cast<T*>(data) : buffer;
    if (!is_plain) read_elements(sums, data, out.dtype, step, count);
    if (!has_exceptional(sums, counts_zeros ? ones : sums, count, out.dtype)) return;
    found = true;
    if (!is_plain) write_elements(data, out.dtype, step, sums, count);
  });
  return found;
}

// Turns each row of pairs (re, im) into the two rows whose products with the other operand's
// pairs are the real and the imaginary part. A sign is -1 for an operand that is conjugated.
template <class T>
void write_both_rows(char* data, int64_t rows, int64_t length, T own_sign, T other_sign) {
  for (T* row = reinterpret_cast<T*>(data); rows > 0; --rows, row += 2 * length) {
    for (int64_t i = 0; i < length; i += 2) {
      const T re = row[i], im = own_sign * row[i + 1];
      row[i + 1] = -other_sign * im;
      row[length + i] = im, row[length + i + 1] = other_sign * re;
    }
  }
}

// Whether it is a large matrix times its own transpose, as a covariance is.
bool is_symmetric(const Sums& sums, const Axes& outputs, const Axes& reduced) {
  if (sums.operands[kA].data != sums.operands[kB].data || outputs.count() != 2) return false;
  const Axis &x = outputs[0], &y = outputs[1];
  const auto is_shared = [](const Axis& axis) { return axis.step[kA] == axis.step[kB]; };
  return x.size == y.size && x.step[kA] == y.step[kB] && x.step[kB] == y.step[kA] &&
         reduced.size() >= 64 && std::all_of(reduced.begin(), reduced.end(), is_shared);
}

// Works out one half of the result, in blocks, and mirrors it.
void contract_symmetric(const Sums& sums, const Axis& x, const Axis& y, const Axes& reduced) {
  const auto moved = [&](int64_t along_x, int64_t along_y) {
    Sums block = sums;
    for (int role : {kA, kB, kOut}) {
      const int64_t offset = along_x * x.step[role] + along_y * y.step[role];
      block.operands[role].data += offset * size_of(sums.finish.dtype);
    }
    return block;
  };
  const auto run = [&](const Sums& block, int64_t width, int64_t height) {
    Axes outputs, terms = reduced;
    outputs.add_outer({width, x.step}), outputs.add_outer({height, y.step});
    contract(block, outputs, terms);
  };
  constexpr int64_t kWorthHalving = 192, kTile = 24;
  if (x.size < kWorthHalving * thread_count()) return run(sums, x.size, x.size);
  const int64_t half = round_up(x.size / 2, kTile), rest = x.size - half;
  contract_symmetric(sums, {half, x.step}, {half, y.step}, reduced);
  contract_symmetric(moved(half, half), {rest, x.step}, {rest, y.step}, reduced);
  run(moved(half, 0), rest, half);
  Axes mirrored;  // from kBias to kOut
  mirrored.add_outer({rest, {{0, 0, 0, y.step[kOut], x.step[kOut]}}});
  mirrored.add_outer({half, {{0, 0, 0, x.step[kOut], y.step[kOut]}}});
  copy_strided(moved(0, half).operands[kOut], moved(half, 0).operands[kOut], mirrored);
}

}  // namespace

Contraction::Dimension& Contraction::add_dimension(int64_t size, bool is_kept, char label) {
  return dimensions_[count_++] = {{size, {}}, label, is_kept};
}

void Contraction::add(Role role, char* data, std::string_view labels, const intptr_t* sizes,
                      const intptr_t* steps) {
  operands_[role] = {data, element_.dtype};
  const int shift = __builtin_ctzll(size_of(element_.dtype));
  for (size_t i = 0; i < labels.size(); ++i) {
    if (sizes[i] == 1) continue;
    Dimension* found = std::find_if(dimensions_, dimensions_ + count_,
                                    [&](const Dimension& d) { return d.label == labels[i]; });
    if (found == dimensions_ + count_) {
      if (count_ == kMostLabels) throw std::invalid_argument("the sum has too many dimensions");
      found = &add_dimension(sizes[i], false, labels[i]);
    }
    if (found->size != sizes[i]) throw std::invalid_argument("the shapes do not broadcast");
    found->step[role] += steps[i] >> shift;
    found->is_kept |= role == kOut;
  }
}

int64_t Contraction::size_of_label(char label) const {
  for (int i = 0; i < count_; ++i) {
    if (dimensions_[i].label == label) return dimensions_[i].size;
  }
  return 1;
}

double Contraction::work() const {
  double outputs = element_.parts, terms = element_.parts;
  for (int i = 0; i < count_; ++i) {
    (dimensions_[i].is_kept ? outputs : terms) *= static_cast<double>(dimensions_[i].size);
  }
  return outputs * (terms + 4);
}

Axes Contraction::axes(bool kept) const {
  Axes result;
  for (int i = count_ - 1; i >= 0; --i) {
    if (dimensions_[i].is_kept == kept) result.add_outer(dimensions_[i]);
  }
  return result;
}

// The order of terms and of outputs is free, so the output never steps backwards afterwards.
void Contraction::reverse_backward_axes() {
  for (int i = 0; i < count_; ++i) {
    Dimension& d = dimensions_[i];
    if (d.step[d.is_kept ? kOut : kA] >= 0) continue;
    for (int role : {kA, kB, kOut}) {
      operands_[role].data += (d.size - 1) * d.step[role] * size_of(element_.dtype);
      d.step[role] = -d.step[role];
    }
  }
}

bool Contraction::steps_backward(Role role) const {
  return std::any_of(dimensions_, dimensions_ + count_,
                     [&](const Dimension& d) { return d.step[role] < 0; });
}

Contraction::Rows Contraction::rows_of(Role role) const {
  Rows rows;
  for (int i = 0; i < count_; ++i) {
    const Dimension& d = dimensions_[i];
    if (d.step[role] != 0) (d.is_kept ? rows.count : rows.length) *= d.size;
  }
  return rows;
}

void Contraction::gather(Role role, char* to, int64_t row_step) {
  Axes copied;
  int64_t next_step[2] = {1, row_step};  // within a row, and between rows
  for (int i = count_ - 1; i >= 0; --i) {
    Dimension& d = dimensions_[i];
    if (d.step[role] == 0) continue;
    Axis axis = {d.size, {}};
    axis.step[kBias] = d.step[role];
    axis.step[kOut] = d.step[role] = next_step[d.is_kept];
    next_step[d.is_kept] *= d.size;
    copied.add_outer(axis);
  }
  copy_strided({to, element_.dtype}, operands_[role], copied);
  operands_[role].data = to;
}

// Makes a complex product a real one, with an axis for the two parts of each result.
void Contraction::expand(Role role, char* to) {
  const Rows rows = rows_of(role);
  gather(role, to, 2 * rows.length);
  const float own = conjugates && role == kA ? -1 : 1, other = conjugates && role == kB ? -1 : 1;
  if (element_.dtype == Dtype::float32) {
    write_both_rows<float>(to, rows.count, rows.length, own, other);
  } else {
    write_both_rows<double>(to, rows.count, rows.length, own, other);
  }
  Dimension& parts = add_dimension(2, true);
  parts.step[role] = rows.length, parts.step[kOut] = 1;
}

bool Contraction::run() {
  if (work() == 0) return false;
  if (audit.is_undecided()) audit.has_differed = true;
  if (work() >= 0x1p60) throw std::invalid_argument("the sum has too many terms");
  const auto is_empty = [](const Dimension& d) { return d.size == 0; };
  const bool has_terms = std::none_of(dimensions_, dimensions_ + count_, is_empty);
  const bool expands = element_.parts == 2 && has_terms;
  if (!has_terms) {  // so nothing may be read
    const auto is_reduced = [](const Dimension& d) { return !d.is_kept; };
    count_ = std::remove_if(dimensions_, dimensions_ + count_, is_reduced) - dimensions_;
    for (int i = 0; i < count_; ++i) dimensions_[i].step[kA] = dimensions_[i].step[kB] = 0;
    add_dimension(0, false);
    add_dimension(element_.parts, true).step[kOut] = 1;
  }
  if (expands) add_dimension(2, false).step = {{1, 1}};
  reverse_backward_axes();

  const auto bytes_of = [&](Role role) {
    const Rows rows = rows_of(role);
    return rows.count * rows.length * size_of(element_.dtype);
  };
  const Role expanded = !expands ? kRoles : bytes_of(kA) < bytes_of(kB) ? kA : kB;
  const auto copied_bytes = [&](Role role) {
    return role == expanded ? 2 * bytes_of(role) : steps_backward(role) ? bytes_of(role) : 0;
  };
  const Scratch<char, 512> copies[2] = {Scratch<char, 512>(copied_bytes(kA)),
                                        Scratch<char, 512>(copied_bytes(kB))};
  for (Role role : {kA, kB}) {
    if (role == expanded || !steps_backward(role)) continue;
    gather(role, copies[role].data(), rows_of(role).length);
  }
  if (expands) expand(expanded, copies[expanded].data());

  Sums sums;
  std::copy_n(operands_, kRoles, sums.operands);
  sums.term = term;
  sums.finish.root = root;
  sums.finish.dtype = element_.dtype;
  Axes outputs = axes(true), reduced = axes(false);
  KeptFlags::forget_underflow();
  if (is_symmetric(sums, outputs, reduced)) {
    contract_symmetric(sums, outputs[0], outputs[1], reduced);
  } else {
    contract(sums, outputs, reduced);
  }

  Axes written;
  for (const Axis& axis : outputs) written.add_outer({axis.size, {{0, 0, 0, axis.step[kOut]}}});
  written.arrange([](const Axis& axis) { return axis.step[kOut]; });
  const auto check =
      element_.dtype == Dtype::float64 ? has_exceptional_sum<double> : has_exceptional_sum<float>;
  return check(operands_[kOut], written, KeptFlags::has_underflowed());
}

}  // namespace samebits::numpy
