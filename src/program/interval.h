#pragma once

namespace octavo {

struct Interval {
  int first = 0;
  int size = 0;

  int end() const { return first + size; }
  Interval shifted(int by) const { return {first + by, size}; }
  Interval times(int unit) const { return {first * unit, size * unit}; }
};

}  // namespace octavo
