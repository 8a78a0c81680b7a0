#include "cuda/support/tensor_map.h"

#include <array>
#include <string>

#include "cuda/support/runtime.h"

namespace octavo::cuda {
namespace {

decltype(&cuTensorMapEncodeTiled) find_encoder() {
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault, nullptr),
        "find cuTensorMapEncodeTiled");
  if (function == nullptr) throw backend::Failure(OCTAVO_FAILED, "the NVIDIA driver lacks cuTensorMapEncodeTiled");
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

CUtensorMap describe(CUtensorMapDataType type, CUtensorMapSwizzle swizzle, const void* data,
                     std::span<const uint64_t> extents, std::span<const uint64_t> stride_bytes,
                     std::span<const uint32_t> box) {
  static const auto encode = find_encoder();
  constexpr std::array<uint32_t, 5> kEveryElement = {1, 1, 1, 1, 1};
  CUtensorMap map;
  const CUresult status = encode(&map, type, extents.size(), const_cast<void*>(data), extents.data(),
                                 stride_bytes.data(), box.data(), kEveryElement.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                                 swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    throw backend::Failure(OCTAVO_FAILED, "CUDA could not describe a tensor: error " + std::to_string(status));
  }
  return map;
}

}  // namespace

CUtensorMap tensor_map(const void* data, std::span<const uint64_t> extents, std::span<const uint64_t> stride_bytes,
                       std::span<const uint32_t> box) {
  return describe(CU_TENSOR_MAP_DATA_TYPE_UINT16, CU_TENSOR_MAP_SWIZZLE_128B, data, extents, stride_bytes, box);
}

CUtensorMap float_map(const float* data, std::span<const uint64_t> extents, std::span<const uint64_t> stride_bytes,
                      std::span<const uint32_t> box) {
  return describe(CU_TENSOR_MAP_DATA_TYPE_FLOAT32, CU_TENSOR_MAP_SWIZZLE_NONE, data, extents, stride_bytes, box);
}

}  // namespace octavo::cuda
