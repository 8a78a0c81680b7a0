#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "cuda/support/runtime.h"

namespace octavo::cuda {

// Pinned memory for what one step tells the device. Kernels read it where it lies: for so few bytes that is sooner
// done than a copy. It grows only for lists that no limit bounds, and keeps what it has grown.
class Staging {
 public:
  explicit Staging(size_t bytes) { grow(bytes); }

  // The device must be done with all that was taken.
  void reset() { block_ = used_ = 0; }

  template <typename T>
  std::span<T> take(size_t count) {
    const size_t bytes = round_up(count * sizeof(T), kAlignment);
    while (used_ + bytes > blocks_[block_].bytes) {
      if (block_ + 1 == blocks_.size()) grow(std::max(bytes, 2 * blocks_.back().bytes));
      ++block_;
      used_ = 0;
    }
    T* taken = reinterpret_cast<T*>(blocks_[block_].memory.get() + used_);
    used_ += bytes;
    return {taken, count};
  }

  template <typename T>
  std::span<T> copy(const T* source, size_t count) {
    const std::span<T> taken = take<T>(count);
    std::copy_n(source, count, taken.data());
    return taken;
  }

 private:
  static constexpr size_t kAlignment = 16;

  struct Block {
    PinnedBuffer<std::byte> memory;
    size_t bytes;
  };

  void grow(size_t bytes) { blocks_.push_back({allocate_pinned<std::byte>(bytes), bytes}); }

  std::vector<Block> blocks_;
  size_t block_ = 0;
  size_t used_ = 0;
};

}  // namespace octavo::cuda
