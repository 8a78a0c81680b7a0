#pragma once

#include <memory>
#include <optional>
#include <span>
#include <type_traits>

#include "ascend/memory.h"

namespace octavo::ascend {

// Arguments that become an aclScalar and an aclTensorList of one. A Shape becomes an aclIntArray.
struct Scalar {
  float value;
};
struct ListOf {
  Tensor only;
};

// A queue of the device's work, which runs in order.
class Stream {
 public:
  // An operator tells what workspace it needs only when it is about to be launched. One that needs more than this has
  // to wait for the stream, and then for more memory.
  static constexpr size_t kWorkspaceBytes = size_t{256} << 20;

  explicit Stream(const Cann& cann);

  aclrtStream handle() const { return stream_.get(); }

  // Both phases of an operator. Tensors, optional ones and the types above are described to CANN for the while.
  template <typename... Parameters, typename... Arguments>
  void launch(const Operator<Parameters...>& op, const Arguments&... arguments) {
    submit(op, describe(arguments)...);
  }

  // Between any views, of any floating-point types.
  void copy(const Tensor& to, const Tensor& from) { launch(cann_.aclnnInplaceCopy, to, from); }
  void add(const Tensor& a, const Tensor& b, const Tensor& sum) { launch(cann_.aclnnAdd, a, b, Scalar{1}, sum); }
  void copy_bytes(void* to, const void* from, size_t bytes, aclrtMemcpyKind kind);
  void zero(void* data, size_t bytes);

  void synchronize();

 private:
  template <typename T>
  struct Descriptor : std::unique_ptr<T, aclnnStatus (*)(const T*)> {
    using std::unique_ptr<T, aclnnStatus (*)(const T*)>::unique_ptr;
    operator T*() const { return this->get(); }
  };

  Descriptor<aclTensor> describe(const Tensor& tensor) const;
  Descriptor<aclTensor> describe(const std::optional<Tensor>& tensor) const;
  Descriptor<aclTensorList> describe(const ListOf& list) const;
  Descriptor<aclScalar> describe(Scalar scalar) const;
  Descriptor<aclIntArray> describe(const Shape& numbers) const;
  template <typename Plain>
    requires std::is_scalar_v<Plain>
  static Plain describe(Plain argument) {
    return argument;
  }

  template <typename... Parameters, typename... Described>
  void submit(const Operator<Parameters...>& op, const Described&... arguments) {
    uint64_t bytes = 0;
    aclOpExecutor* executor = nullptr;
    cann_.check(op.plan(arguments..., &bytes, &executor), op.name);
    cann_.check(op.launch(workspace(bytes), bytes, executor, handle()), op.name);  // It frees the executor.
  }

  void* workspace(size_t bytes);

  const Cann& cann_;
  Memory workspace_;  // All operators share it, since none overlaps the next.
  std::unique_ptr<void, aclError (*)(aclrtStream)> stream_;
};

// Carries a step's indices and angles to the device, in the stream's order.
class Staging {
 public:
  Staging(const Cann& cann, Stream& stream, size_t bytes)
      : stream_(stream), pinned_(Memory::pinned(cann, bytes)), pool_(cann, bytes) {}

  Tensor put(aclDataType dtype, Shape shape, const void* data);
  Tensor put(std::span<const int32_t> indices) { return put(ACL_INT32, {std::ssize(indices)}, indices.data()); }
  // Once the stream is idle.
  void clear() { pool_.clear(); }

 private:
  Stream& stream_;
  Memory pinned_;
  Pool pool_;
};

}  // namespace octavo::ascend
