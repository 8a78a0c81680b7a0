#pragma once

#include <cstddef>
#include <memory>

#include "common/arithmetic.h"

namespace octavo::cpu {

using backend::ceil_div;
using backend::round_up;

// Zeroed memory that costs nothing until it is touched, and then comes in huge pages if it is large.
class Memory {
 public:
  Memory() = default;
  // `purpose` is for the error message.
  Memory(size_t bytes, const char* purpose);

  template <typename T = std::byte>
  T* data() const {
    return static_cast<T*>(data_);
  }

 private:
  struct Unmap {
    size_t bytes;
    void operator()(void* mapping) const;
  };

  std::unique_ptr<void, Unmap> mapping_;
  void* data_ = nullptr;
};

// An array for each thread of a pool, on cache lines of its own.
template <typename T>
class PerThread {
 public:
  PerThread(int threads, size_t count) : stride_(stride(count)), memory_(bytes(threads, count), "scratch space") {}

  static size_t bytes(int threads, size_t count) { return threads * stride(count) * sizeof(T); }

  T* operator[](int thread) const { return memory_.data<T>() + thread * stride_; }

 private:
  static size_t stride(size_t count) { return round_up(count, 128); }

  size_t stride_;
  Memory memory_;
};

}  // namespace octavo::cpu
