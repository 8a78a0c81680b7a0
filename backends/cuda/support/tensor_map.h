// Descriptors for Hopper's copy engine.

#pragma once

#include <cuda.h>

#include <cstdint>
#include <span>

namespace octavo::cuda {

// Over 16-bit elements. Dimensions go from the innermost out, and `stride_bytes` leaves out the innermost. A box's
// innermost extent is 64 elements: it lands in shared memory as 128-byte rows, with the 16-byte piece i of row r at
// place i ^ (r % 8). What lies outside the tensor reads as zero.
CUtensorMap tensor_map(const void* data, std::span<const uint64_t> extents, std::span<const uint64_t> stride_bytes,
                       std::span<const uint32_t> box);

// The same over F32 elements, for a box of any shape, which lands as it is.
CUtensorMap float_map(const float* data, std::span<const uint64_t> extents, std::span<const uint64_t> stride_bytes,
                      std::span<const uint32_t> box);

}  // namespace octavo::cuda
