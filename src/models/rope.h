// Rotary frequencies, from a config in the spelling of transformers 4 or 5.

#pragma once

#include <string>

#include "checkpoint/config.h"
#include "program/builder.h"

namespace octavo {

struct RopeConfig {
  Config scaling;  // Has the fields of its type.
  std::string type;
  double theta = 0;
  double rotated_share = 1;  // Of a head.
  int positions = 0;
  int trained_positions = 0;
  bool extends_context = true;  // Unset if `positions` counts the scaling already.
};

// How long a sequence is by default, and how long it may be.
struct Context {
  int usual = 0;
  int most = 0;
};

RopeConfig read_rope(const Config& config);
// For a family that may rotate only the start of each head.
RopeConfig read_partial_rope(const Config& config);
// For a family whose full and sliding layers differ.
RopeConfig read_full_layers_rope(const Config& config);
RopeConfig read_sliding_layers_rope(const Config& config);

Context context_of(const RopeConfig& rope);

// Where transformers picks frequencies from the current length, which would make a token depend on
// later ones, this picks them from the longest.
Rope make_rope(const RopeConfig& config, int head_dim, int longest);

}  // namespace octavo
