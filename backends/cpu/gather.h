#pragma once

#include <span>

namespace octavo::cpu {

// One row of an OctavoGather.
inline void gather(const float* order, std::span<const float> in, const float* more, std::span<float> out) {
  const auto width = static_cast<int>(in.size());
  for (float& column : out) {
    const auto from = static_cast<int>(*order++);
    column = from < 0 ? 0 : from < width ? in[from] : more[from - width];
  }
}

}  // namespace octavo::cpu
