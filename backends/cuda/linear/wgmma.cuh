// The warpgroup product, for each width that a tile may have.

#pragma once

#include "cuda/support/hopper.cuh"

namespace octavo::cuda {

// clang-format off
#define OCTAVO_SUMS_8 \
  "%2, %3, %4, %5, %6, %7, %8, %9"
#define OCTAVO_SUMS_16 OCTAVO_SUMS_8 \
  ", %10, %11, %12, %13, %14, %15, %16, %17"
#define OCTAVO_SUMS_32 OCTAVO_SUMS_16 \
  ", %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33"
#define OCTAVO_SUMS_64 OCTAVO_SUMS_32 \
  ", %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49" \
  ", %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65"
#define OCTAVO_SUMS_96 OCTAVO_SUMS_64 \
  ", %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81" \
  ", %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97"
#define OCTAVO_SUMS_112 OCTAVO_SUMS_96 \
  ", %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, %113"
#define OCTAVO_SUMS_128 OCTAVO_SUMS_112 \
  ", %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127, %128, %129"
#define OCTAVO_BIND_4(i) "+f"(sum[i]), "+f"(sum[i + 1]), "+f"(sum[i + 2]), "+f"(sum[i + 3])
#define OCTAVO_BIND_8(i) OCTAVO_BIND_4(i), OCTAVO_BIND_4(i + 4)
#define OCTAVO_BIND_16(i) OCTAVO_BIND_8(i), OCTAVO_BIND_8(i + 8)
#define OCTAVO_BIND_32(i) OCTAVO_BIND_16(i), OCTAVO_BIND_16(i + 16)
#define OCTAVO_BIND_64(i) OCTAVO_BIND_32(i), OCTAVO_BIND_32(i + 32)
#define OCTAVO_BIND_96(i) OCTAVO_BIND_64(i), OCTAVO_BIND_32(i + 64)
#define OCTAVO_BIND_112(i) OCTAVO_BIND_96(i), OCTAVO_BIND_16(i + 96)
#define OCTAVO_BIND_128(i) OCTAVO_BIND_64(i), OCTAVO_BIND_64(i + 64)

#define OCTAVO_WGMMA(type, columns, sums)                                                      \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." type "." type           \
               " {" OCTAVO_SUMS_##sums "}, %0, %1, 1, 1, 1, 0, 0;"                             \
               : "+l"(a), "+l"(b), OCTAVO_BIND_##sums(0))

#define OCTAVO_DEFINE_WGMMA(columns, sums)                                                     \
  template <typename T>                                                                        \
  __device__ inline void multiply_tiles(float (&sum)[sums], uint64_t a, uint64_t b) {          \
    if constexpr (kIsBf16<T>) {                                                                \
      OCTAVO_WGMMA("bf16", columns, sums);                                                     \
    } else {                                                                                   \
      OCTAVO_WGMMA("f16", columns, sums);                                                      \
    }                                                                                          \
  }

// `words` names the four operands that follow the sums. The predicate says to add to the sums.
#define OCTAVO_WGMMA_FROM_REGISTERS(type, columns, sums, words)                                \
  asm volatile("{\n.reg .pred adds;\nsetp.ne.b32 adds, %1, 0;\n"                               \
               "wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." type "." type           \
               " {" OCTAVO_SUMS_##sums "}, {" words "}, %0, adds, 1, 1, 0;\n}"                 \
               : "+l"(b), "+r"(adds), OCTAVO_BIND_##sums(0)                                    \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))

#define OCTAVO_DEFINE_WGMMA_FROM_REGISTERS(columns, sums, words)                               \
  template <typename T>                                                                        \
  __device__ inline void multiply_tiles(float (&sum)[sums], const uint32_t (&a)[4], uint64_t b) { \
    int adds = 1;                                                                              \
    if constexpr (kIsBf16<T>) {                                                                \
      OCTAVO_WGMMA_FROM_REGISTERS("bf16", columns, sums, words);                               \
    } else {                                                                                   \
      OCTAVO_WGMMA_FROM_REGISTERS("f16", columns, sums, words);                                \
    }                                                                                          \
  }
// clang-format on

// sum (64 x columns) += a (64 x 16) * transpose(b (columns x 16)), for descriptors from `swizzled_tile`. In warp w of
// the group, sum[4 j + 2 h + i] is at row 16 w + 8 h + lane / 4 and column 8 j + 2 (lane % 4) + i.
OCTAVO_DEFINE_WGMMA(32, 16)
OCTAVO_DEFINE_WGMMA(64, 32)
OCTAVO_DEFINE_WGMMA(128, 64)
OCTAVO_DEFINE_WGMMA(192, 96)
OCTAVO_DEFINE_WGMMA(224, 112)
OCTAVO_DEFINE_WGMMA(256, 128)

// The same with each warp's 16 rows of `a` in registers, as `mma` takes them.
OCTAVO_DEFINE_WGMMA_FROM_REGISTERS(32, 16, "%18, %19, %20, %21")
OCTAVO_DEFINE_WGMMA_FROM_REGISTERS(64, 32, "%34, %35, %36, %37")
OCTAVO_DEFINE_WGMMA_FROM_REGISTERS(128, 64, "%66, %67, %68, %69")
OCTAVO_DEFINE_WGMMA_FROM_REGISTERS(192, 96, "%98, %99, %100, %101")
OCTAVO_DEFINE_WGMMA_FROM_REGISTERS(256, 128, "%130, %131, %132, %133")

// Has the operands complete before a `wgmma_fence` that follows.
__device__ inline void pin_registers(uint32_t (&a)[4]) {
  asm volatile("" : "+r"(a[0]), "+r"(a[1]), "+r"(a[2]), "+r"(a[3])::"memory");
}

}  // namespace octavo::cuda
