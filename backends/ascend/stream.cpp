#include "ascend/stream.h"

#include <cstring>
#include <string>

#include "common/entry.h"

namespace octavo::ascend {
namespace {

template <typename T>
T* created(T* descriptor, const char* function) {
  if (descriptor == nullptr) throw backend::Failure(OCTAVO_FAILED, std::string(function) + " failed");
  return descriptor;
}

// CANN wants the storage's shape beside the view's. Any view but a dense one lies in a flat storage that just holds it.
Shape storage_of(const Tensor& tensor) {
  if (tensor.offset == 0 && tensor.strides == Tensor::dense(nullptr, tensor.dtype, tensor.shape).strides) {
    return tensor.shape;
  }
  int64_t last = tensor.offset;
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) last += (tensor.shape[axis] - 1) * tensor.strides[axis];
  return {last + 1};
}

}  // namespace

Stream::Stream(const Cann& cann)
    : cann_(cann), workspace_(Memory::on_device(cann, kWorkspaceBytes)), stream_(nullptr, cann.aclrtDestroyStream) {
  aclrtStream stream = nullptr;
  cann.check(cann.aclrtCreateStream(&stream), "aclrtCreateStream");
  stream_.reset(stream);
}

void Stream::copy_bytes(void* to, const void* from, size_t bytes, aclrtMemcpyKind kind) {
  cann_.check(cann_.aclrtMemcpyAsync(to, bytes, from, bytes, kind, handle()), "aclrtMemcpyAsync");
}

void Stream::zero(void* data, size_t bytes) {
  cann_.check(cann_.aclrtMemsetAsync(data, bytes, 0, bytes, handle()), "aclrtMemsetAsync");
}

void Stream::synchronize() { cann_.check(cann_.aclrtSynchronizeStream(handle()), "aclrtSynchronizeStream"); }

Stream::Descriptor<aclTensor> Stream::describe(const Tensor& tensor) const {
  const Shape storage = storage_of(tensor);
  return {created(cann_.aclCreateTensor(tensor.shape.data(), tensor.shape.size(), tensor.dtype, tensor.strides.data(),
                                        tensor.offset, ACL_FORMAT_ND, storage.data(), storage.size(), tensor.base),
                  "aclCreateTensor"),
          cann_.aclDestroyTensor};
}

Stream::Descriptor<aclTensor> Stream::describe(const std::optional<Tensor>& tensor) const {
  return tensor ? describe(*tensor) : Descriptor<aclTensor>(nullptr, cann_.aclDestroyTensor);
}

Stream::Descriptor<aclTensorList> Stream::describe(const ListOf& list) const {
  Descriptor<aclTensor> only = describe(list.only);
  const aclTensor* const element = only.get();
  aclTensorList* const owner = created(cann_.aclCreateTensorList(&element, 1), "aclCreateTensorList");
  std::ignore = only.release();  // A list destroys its tensors.
  return {owner, cann_.aclDestroyTensorList};
}

Stream::Descriptor<aclScalar> Stream::describe(Scalar scalar) const {
  return {created(cann_.aclCreateScalar(&scalar.value, ACL_FLOAT), "aclCreateScalar"), cann_.aclDestroyScalar};
}

Stream::Descriptor<aclIntArray> Stream::describe(const Shape& numbers) const {
  return {created(cann_.aclCreateIntArray(numbers.data(), numbers.size()), "aclCreateIntArray"),
          cann_.aclDestroyIntArray};
}

void* Stream::workspace(size_t bytes) {
  if (bytes > workspace_.size()) {
    synchronize();
    workspace_ = {};  // First, so that there need not be room for both.
    workspace_ = Memory::on_device(cann_, backend::round_up(bytes, kWorkspaceBytes / 4));
  }
  return bytes == 0 ? nullptr : workspace_.data();
}

Tensor Staging::put(aclDataType dtype, Shape shape, const void* data) {
  std::byte* const mirror = pinned_.data() + pool_.used();
  Tensor tensor = pool_.take(dtype, std::move(shape));
  std::memcpy(mirror, data, tensor.bytes());
  stream_.copy_bytes(tensor.data(), mirror, tensor.bytes(), ACL_MEMCPY_HOST_TO_DEVICE);
  return tensor;
}

}  // namespace octavo::ascend
