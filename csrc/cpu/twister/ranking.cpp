// Orders the scores of `multinomial` without replacement.
//
// Scores tie often in 16 bits, and stock leaves ties where unstable algorithms of GCC's C++ library
// put them: a heap for a few of many scores, and else Musser's introselect and introsort. Other
// libraries move elements differently, so the steps are spelled out here.
#include <vector>

#include "cpu/elements.h"
#include "cpu/twister/draws.h"

namespace samebits {
namespace {

struct Entry {
  double score;
  int64_t position;
};

SB_INLINE bool precedes(Entry a, Entry b) {
  return a.score > b.score || (a.score != a.score && b.score == b.score);
}

// Floyd's way to fill a hole in a heap whose root comes last: down to a leaf, and then back up.
void sift(Entry* heap, int64_t size, int64_t top, Entry entry) {
  int64_t hole = top;
  for (int64_t child; (child = 2 * hole + 1) < size; hole = child) {
    child += child + 1 < size && !precedes(heap[child + 1], heap[child]);
    heap[hole] = heap[child];
  }
  for (int64_t parent; hole > top && precedes(heap[parent = (hole - 1) / 2], entry);
       hole = parent) {
    heap[hole] = heap[parent];
  }
  heap[hole] = entry;
}

void replace_root(Entry* heap, int64_t size, Entry& outside) {
  const Entry entry = outside;
  outside = heap[0];
  sift(heap, size, 0, entry);
}

// Makes a heap of the `size` entries that come first.
void heap_select(Entry* begin, Entry* end, int64_t size) {
  for (int64_t top = size / 2 - 1; top >= 0; --top) sift(begin, size, top, begin[top]);
  for (Entry* entry = begin + size; entry < end; ++entry) {
    if (precedes(*entry, *begin)) replace_root(begin, size, *entry);
  }
}

void heap_sort(Entry* begin, Entry* end, int64_t size) {
  heap_select(begin, end, size);
  while (--size > 0) replace_root(begin, size, begin[size]);
}

void insertion_sort(Entry* begin, Entry* end) {
  for (Entry* next = begin; next < end; ++next) {
    for (Entry* x = next; x > begin && precedes(x[0], x[-1]); --x) std::swap(x[0], x[-1]);
  }
}

Entry* median(Entry* a, Entry* b, Entry* c) {
  if (!precedes(*a, *b)) std::swap(a, b);
  return precedes(*b, *c) ? b : precedes(*a, *c) ? c : a;
}

// Hoare's partition, about the median of the second, middle and last entries.
Entry* partition(Entry* begin, Entry* end) {
  std::swap(*begin, *median(begin + 1, begin + (end - begin) / 2, end - 1));
  for (Entry *left = begin, *right = end;; std::swap(*left, *right)) {
    while (precedes(*++left, *begin)) continue;
    while (precedes(*begin, *--right)) continue;
    if (left >= right) return left;
  }
}

int depth_limit(int64_t size) { return size > 1 ? 2 + depth_limit(size / 2) : 0; }

void introselect(Entry* begin, Entry* end, Entry* wanted) {
  for (int depth = depth_limit(end - begin); end - begin > 3; --depth) {
    if (depth == 0) {
      heap_select(begin, end, wanted + 1 - begin);
      return std::swap(*begin, *wanted);
    }
    Entry* const cut = partition(begin, end);
    (cut <= wanted ? begin : end) = cut;
  }
  insertion_sort(begin, end);
}

void introsort(Entry* begin, Entry* end, int depth) {
  if (end - begin <= 16) return insertion_sort(begin, end);
  if (depth == 0) return heap_sort(begin, end, end - begin);
  if (end - begin > 1 << 16) check_interrupt();
  Entry* const cut = partition(begin, end);
  introsort(begin, cut, depth - 1);
  introsort(cut, end, depth - 1);
}

}  // namespace

void rank_as_stock(int64_t* to, int64_t count, Elements scores) {
  std::vector<double> values(scores.count);
  std::vector<Entry> entries(scores.count);
  read_elements(values.data(), scores.data, scores.dtype, 1, scores.count);
  for (int64_t i = 0; i < scores.count; ++i) entries[i] = {values[i], i};
  Entry *const begin = entries.data(), *const end = begin + scores.count;
  if (count * 64 <= scores.count) {
    heap_sort(begin, end, count);
  } else {
    introselect(begin, end, begin + count - 1);
    introsort(begin, begin + count - 1, depth_limit(count - 1));
  }
  for (int64_t i = 0; i < count; ++i) to[i] = entries[i].position;
}

}  // namespace samebits
