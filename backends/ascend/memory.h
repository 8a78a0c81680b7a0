#pragma once

#include <memory>

#include "ascend/cann.h"
#include "ascend/tensor.h"
#include "common/arithmetic.h"

namespace octavo::ascend {

// What a tensor of this size takes among others, so that the next one is aligned too.
constexpr size_t padded(size_t bytes) { return backend::round_up(bytes, 512); }

// It must outlive all queued work that touches it.
class Memory {
 public:
  Memory() = default;
  static Memory on_device(const Cann& cann, size_t bytes);
  // The only host memory that a queued copy may touch.
  static Memory pinned(const Cann& cann, size_t bytes);

  std::byte* data() const { return static_cast<std::byte*>(data_.get()); }
  size_t size() const { return size_; }

 private:
  using Free = aclError (*)(void*);

  Memory(void* data, Free free, size_t size) : data_(data, free), size_(size) {}

  std::unique_ptr<void, Free> data_{nullptr, nullptr};
  size_t size_ = 0;
};

// Hands out dense tensors from one allocation, until it is cleared.
class Pool {
 public:
  Pool(const Cann& cann, size_t bytes) : memory_(Memory::on_device(cann, bytes)) {}

  Tensor take(aclDataType dtype, Shape shape);
  size_t used() const { return used_; }
  void clear() { used_ = 0; }

 private:
  Memory memory_;
  size_t used_ = 0;
};

// These return when the copy is done, and are not ordered with any stream. The tensors are dense.
void upload(const Cann& cann, const Tensor& to, const void* from);
void download(const Cann& cann, void* to, const Tensor& from);

}  // namespace octavo::ascend
