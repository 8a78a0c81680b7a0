#pragma once

#include <cstddef>
#include <memory>

namespace octavo::cpu {

template <typename T>
constexpr T ceil_div(T value, std::type_identity_t<T> divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename T>
constexpr T round_up(T value, std::type_identity_t<T> multiple) {
  return ceil_div(value, multiple) * multiple;
}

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
  PerThread(int threads, size_t count)
      : stride_(round_up(count, 128)), memory_(threads * stride_ * sizeof(T), "scratch space") {}

  T* operator[](int thread) const { return memory_.data<T>() + thread * stride_; }

 private:
  size_t stride_;
  Memory memory_;
};

}  // namespace octavo::cpu
