#include "ascend/memory.h"

#include <stdexcept>
#include <string>

namespace octavo::ascend {

// CANN refuses a size of 0.
Memory Memory::on_device(const Cann& cann, size_t bytes) {
  if (bytes == 0) return {};
  void* data = nullptr;
  cann.check(cann.aclrtMalloc(&data, bytes, ACL_MEM_MALLOC_HUGE_FIRST),
             ("aclrtMalloc of " + std::to_string(bytes) + " bytes").c_str());
  return {data, cann.aclrtFree, bytes};
}

Memory Memory::pinned(const Cann& cann, size_t bytes) {
  if (bytes == 0) return {};
  void* data = nullptr;
  cann.check(cann.aclrtMallocHost(&data, bytes), ("aclrtMallocHost of " + std::to_string(bytes) + " bytes").c_str());
  return {data, cann.aclrtFreeHost, bytes};
}

Tensor Pool::take(aclDataType dtype, Shape shape) {
  Tensor tensor = Tensor::dense(memory_.data() + used_, dtype, std::move(shape));
  if (used_ + tensor.bytes() > memory_.size()) throw std::logic_error("a pool of device memory was planned too small");
  used_ += padded(tensor.bytes());
  return tensor;
}

void upload(const Cann& cann, const Tensor& to, const void* from) {
  cann.check(cann.aclrtMemcpy(to.data(), to.bytes(), from, to.bytes(), ACL_MEMCPY_HOST_TO_DEVICE), "aclrtMemcpy");
}

void download(const Cann& cann, void* to, const Tensor& from) {
  cann.check(cann.aclrtMemcpy(to, from.bytes(), from.data(), from.bytes(), ACL_MEMCPY_DEVICE_TO_HOST), "aclrtMemcpy");
}

}  // namespace octavo::ascend
