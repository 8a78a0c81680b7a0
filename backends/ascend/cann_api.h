// All that the back end uses of CANN's C interface, declared here so that it builds without the toolkit. The names are
// CANN's, and tools/check_cann.py reads this file to compare each declaration with CANN's own headers.

#pragma once

#include <cstddef>
#include <cstdint>

namespace octavo::ascend {

// NOLINTBEGIN(readability-identifier-naming)
struct aclTensor;
struct aclTensorList;
struct aclScalar;
struct aclIntArray;
struct aclOpExecutor;

using aclError = int;
using aclnnStatus = int32_t;
using aclrtContext = void*;
using aclrtStream = void*;
using HcclComm = void*;

enum aclDataType : int32_t {
  ACL_FLOAT = 0,
  ACL_FLOAT16 = 1,
  ACL_INT8 = 2,
  ACL_INT32 = 3,
  ACL_BF16 = 27,
  ACL_INT4 = 29
};
enum aclFormat : int32_t { ACL_FORMAT_ND = 2 };
enum aclrtMemMallocPolicy : int32_t { ACL_MEM_MALLOC_HUGE_FIRST = 0 };
enum aclrtMemAttr : int32_t { ACL_HBM_MEM = 1 };
enum aclrtMemcpyKind : int32_t {
  ACL_MEMCPY_HOST_TO_DEVICE = 1,
  ACL_MEMCPY_DEVICE_TO_HOST = 2,
  ACL_MEMCPY_DEVICE_TO_DEVICE = 3
};
enum HcclResult : int32_t { HCCL_SUCCESS = 0 };
enum HcclDataType : int32_t { HCCL_DATA_TYPE_INT8 = 0 };

inline constexpr int ACL_SUCCESS = 0;
inline constexpr int ACL_ERROR_REPEAT_INITIALIZE = 100002;
inline constexpr int ACL_ERROR_RT_MEMORY_ALLOCATION = 207001;
inline constexpr int ACL_PKG_VERSION_MAX_SIZE = 128;
inline constexpr int HCCL_ROOT_INFO_BYTES = 4108;

struct HcclRootInfo {
  char internal[HCCL_ROOT_INFO_BYTES];
};
// NOLINTEND(readability-identifier-naming)

// The second phase of every operator: a workspace, its size, the executor that the first phase made, and a stream.
using Launch = aclnnStatus(void*, uint64_t, aclOpExecutor*, aclrtStream);

}  // namespace octavo::ascend

// clang-format off

// X(name, type). Copies and memsets take the destination's capacity second.
#define OCTAVO_CANN_RUNTIME(X)                                                                              \
  X(aclInit, aclError(const char*))                                                                         \
  X(aclGetRecentErrMsg, const char*())                                                                      \
  X(aclrtGetSocName, const char*())                                                                         \
  X(aclrtGetDeviceCount, aclError(uint32_t*))                                                               \
  X(aclrtCreateContext, aclError(aclrtContext*, int32_t))                                                   \
  X(aclrtSetCurrentContext, aclError(aclrtContext))                                                         \
  X(aclrtDestroyContext, aclError(aclrtContext))                                                            \
  X(aclrtGetMemInfo, aclError(aclrtMemAttr, size_t*, size_t*))                                              \
  X(aclrtMalloc, aclError(void**, size_t, aclrtMemMallocPolicy))                                            \
  X(aclrtFree, aclError(void*))                                                                             \
  X(aclrtMallocHost, aclError(void**, size_t))                                                              \
  X(aclrtFreeHost, aclError(void*))                                                                         \
  X(aclrtMemcpy, aclError(void*, size_t, const void*, size_t, aclrtMemcpyKind))                             \
  X(aclrtMemcpyAsync, aclError(void*, size_t, const void*, size_t, aclrtMemcpyKind, aclrtStream))           \
  X(aclrtMemsetAsync, aclError(void*, size_t, int32_t, size_t, aclrtStream))                                \
  X(aclrtCreateStream, aclError(aclrtStream*))                                                              \
  X(aclrtSynchronizeStream, aclError(aclrtStream))                                                          \
  X(aclrtDestroyStream, aclError(aclrtStream))                                                              \
  X(aclsysGetVersionStr, aclError(char*, char*))

#define OCTAVO_CANN_DESCRIPTORS(X)                                                                          \
  X(aclCreateTensor, aclTensor*(const int64_t*, uint64_t, aclDataType, const int64_t*, int64_t, aclFormat,  \
                                const int64_t*, uint64_t, void*))                                           \
  X(aclCreateTensorList, aclTensorList*(const aclTensor* const*, uint64_t))                                 \
  X(aclCreateScalar, aclScalar*(void*, aclDataType))                                                        \
  X(aclCreateIntArray, aclIntArray*(const int64_t*, uint64_t))                                              \
  X(aclDestroyTensor, aclnnStatus(const aclTensor*))                                                        \
  X(aclDestroyTensorList, aclnnStatus(const aclTensorList*))                                                \
  X(aclDestroyScalar, aclnnStatus(const aclScalar*))                                                        \
  X(aclDestroyIntArray, aclnnStatus(const aclIntArray*))

#define OCTAVO_CANN_COLLECTIVES(X)                                                                          \
  X(HcclGetRootInfo, HcclResult(HcclRootInfo*))                                                             \
  X(HcclCommInitRootInfo, HcclResult(uint32_t, const HcclRootInfo*, uint32_t, HcclComm*))                   \
  X(HcclAllGather, HcclResult(void*, void*, uint64_t, HcclDataType, HcclComm, aclrtStream))                 \
  X(HcclCommDestroy, HcclResult(HcclComm))

// X(name, parameters...), for the function NAME, which is a Launch, and for NAMEGetWorkspaceSize, which takes these
// parameters and then gives a workspace's size and an executor.
#define OCTAVO_CANN_OPERATORS(X)                                                                            \
  X(aclnnInplaceCopy, aclTensor*, const aclTensor*)                                                         \
  X(aclnnIndexSelect, const aclTensor*, int64_t, const aclTensor*, aclTensor*)                              \
  X(aclnnAdd, const aclTensor*, const aclTensor*, const aclScalar*, aclTensor*)                             \
  X(aclnnMul, const aclTensor*, const aclTensor*, aclTensor*)                                               \
  X(aclnnMuls, const aclTensor*, const aclScalar*, aclTensor*)                                              \
  X(aclnnTanh, const aclTensor*, aclTensor*)                                                                \
  X(aclnnSilu, const aclTensor*, aclTensor*)                                                                \
  X(aclnnRelu, const aclTensor*, const aclTensor*)                                                          \
  X(aclnnGeluV2, const aclTensor*, int64_t, aclTensor*)                                                     \
  X(aclnnSwiGlu, const aclTensor*, int64_t, const aclTensor*)                                               \
  X(aclnnRmsNorm, const aclTensor*, const aclTensor*, double, const aclTensor*, const aclTensor*)           \
  X(aclnnLayerNorm, const aclTensor*, const aclIntArray*, const aclTensor*, const aclTensor*, double,       \
    aclTensor*, aclTensor*, aclTensor*)                                                                     \
  X(aclnnMatmul, const aclTensor*, const aclTensor*, aclTensor*, int8_t)                                    \
  X(aclnnAddmm, const aclTensor*, const aclTensor*, const aclTensor*, const aclScalar*, const aclScalar*,   \
    aclTensor*, int8_t)                                                                                     \
  X(aclnnWeightQuantBatchMatmulV2, const aclTensor*, const aclTensor*, const aclTensor*, const aclTensor*,  \
    const aclTensor*, const aclTensor*, const aclTensor*, int, const aclTensor*)                            \
  X(aclnnRotaryPositionEmbedding, const aclTensor*, const aclTensor*, const aclTensor*, int64_t,            \
    aclTensor*)                                                                                             \
  X(aclnnScatterPaKvCache, const aclTensor*, aclTensor*, const aclTensor*, const aclTensor*, aclTensor*,    \
    const aclTensor*, const aclTensor*, const aclTensor*, char*, char*, const aclIntArray*,                 \
    const aclIntArray*)                                                                                     \
  X(aclnnFusedInferAttentionScoreV3, const aclTensor*, const aclTensorList*, const aclTensorList*,          \
    const aclTensor*, const aclTensor*, const aclIntArray*, const aclIntArray*,                             \
    const aclTensor*, const aclTensor*, const aclTensor*, const aclTensor*, const aclTensor*,               \
    const aclTensor*, const aclTensor*, const aclTensor*, const aclTensor*, const aclTensor*,               \
    const aclTensor*, const aclTensor*, const aclTensor*, const aclTensor*, const aclTensor*,               \
    const aclTensor*, const aclIntArray*, const aclTensor*, const aclTensor*, const aclTensor*,             \
    int64_t, double, int64_t, int64_t, char*, int64_t, int64_t, int64_t, int64_t, int64_t, bool, int64_t,   \
    int64_t, const aclTensor*, const aclTensor*)

// clang-format on
