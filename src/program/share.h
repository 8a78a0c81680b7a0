// Which part of a layer each of a stage's ranks computes.

#pragma once

#include <string>

#include "base/error.h"
#include "program/interval.h"

namespace octavo {

// A model cannot be shared among so many ranks.
class Unshareable : public LoadError {
 public:
  using LoadError::LoadError;
};

// One of `count` ranks. `module` names the layer in errors.
struct TensorRank {
  int index = 0;
  int count = 1;

  // If there are fewer heads than ranks and they `may_repeat`, neighbouring ranks have the same one.
  Interval heads(const std::string& module, int heads, bool may_repeat = false) const;
  // Of an MLP's inner columns. Shares may differ, so as to end where quantized groups do.
  Interval columns(const std::string& module, int width) const;
  // Shares are equal, so the last may reach past the end.
  Interval vocabulary(int size) const;
};

}  // namespace octavo
