// Working memory for kernels.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include <new>

namespace samebits {

// An uninitialised array aligned to a cache line. A short one lives inside the object.
template <class T, size_t kInlineBytes = 64>
class Scratch {
 public:
  explicit Scratch(int64_t count) {
    if (static_cast<size_t>(count) > PTRDIFF_MAX / sizeof(T)) throw std::bad_alloc();
    const size_t bytes = static_cast<size_t>(count) * sizeof(T);
#ifdef SAMEBITS_SANITIZE  // a sanitizer sees the ends of an allocation, but not those of a member
    data_ = ::operator new(bytes, kAlignment);
#else
    data_ = bytes <= kInlineBytes ? inline_ : ::operator new(bytes, kAlignment);
#endif
  }
  ~Scratch() {
    if (data_ != inline_) ::operator delete(data_, kAlignment);
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  T* data() const { return static_cast<T*>(data_); }
  T& operator[](int64_t i) const { return data()[i]; }

 private:
  static constexpr std::align_val_t kAlignment{64};
  alignas(64) char inline_[kInlineBytes];
  void* data_;
};

}  // namespace samebits
