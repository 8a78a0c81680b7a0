#pragma once

#include <octavo/backend.h>

#include <cstddef>
#include <functional>
#include <numeric>
#include <utility>
#include <vector>

#include "ascend/cann_api.h"

namespace octavo::ascend {

using Shape = std::vector<int64_t>;

constexpr aclDataType to_cann(OctavoDType dtype) {
  return dtype == OCTAVO_F32 ? ACL_FLOAT : dtype == OCTAVO_F16 ? ACL_FLOAT16 : ACL_BF16;
}

constexpr size_t bytes_of(aclDataType dtype, int64_t count) {
  const size_t bits = dtype == ACL_INT4                          ? 4
                      : dtype == ACL_INT8                        ? 8
                      : dtype == ACL_FLOAT || dtype == ACL_INT32 ? 32
                                                                 : 16;
  return count * bits / 8;
}

inline int64_t count_of(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

// A view of the device's memory. As in CANN, strides and the offset count elements.
struct Tensor {
  std::byte* base = nullptr;
  aclDataType dtype = ACL_FLOAT;
  Shape shape, strides;
  int64_t offset = 0;

  static Tensor dense(std::byte* base, aclDataType dtype, Shape shape) {
    Shape strides(shape.size(), 1);
    for (size_t axis = shape.size() - 1; axis > 0; --axis) strides[axis - 1] = strides[axis] * shape[axis];
    return {base, dtype, std::move(shape), std::move(strides)};
  }

  // These two are for a dense one.
  std::byte* data() const { return base + bytes_of(dtype, offset); }
  size_t bytes() const { return bytes_of(dtype, count_of(shape)); }

  Tensor slice(int axis, int64_t first, int64_t count) const {
    Tensor part = *this;
    part.shape[axis] = count;
    part.offset += first * strides[axis];
    return part;
  }

  // Without the first axis.
  Tensor operator[](int64_t index) const {
    return {base,
            dtype,
            {shape.begin() + 1, shape.end()},
            {strides.begin() + 1, strides.end()},
            offset + index * strides[0]};
  }

  // With `axis` cut into two, the second of this size.
  Tensor split(int axis, int64_t size) const {
    Tensor finer = *this;
    finer.shape[axis] = size;
    finer.shape.insert(finer.shape.begin() + axis, shape[axis] / size);
    finer.strides.insert(finer.strides.begin() + axis, strides[axis] * size);
    return finer;
  }

  // Of a matrix.
  Tensor transposed() const { return {base, dtype, {shape[1], shape[0]}, {strides[1], strides[0]}, offset}; }
};

}  // namespace octavo::ascend
