#pragma once

#include <octavo/backend.h>

#include <vector>

#include "base/dtype.h"
#include "program/adapters.h"
#include "program/patches.h"
#include "program/weight.h"

namespace octavo {

// What a program that encodes images has besides. Its features are its one kept value.
struct Encoder {
  Patches patches;
  TileShape tile;
  std::vector<float> newline;  // See Image. As wide as a feature.
};

// A model as a back end sees it: octavo/backend.h defines the ops. The weights may point into a
// checkpoint, which must then outlive the program.
struct Program {
  DType dtype = DType::kF32;
  OctavoPacking cache_packing = OCTAVO_PLAIN;
  std::vector<OctavoOp> ops;
  std::vector<OctavoValue> values;  // Their offsets are for plan_arena to fill in.
  std::vector<Weight> weights;
  std::vector<OctavoCacheGroup> cache_groups;
  std::vector<std::vector<OctavoPattern>> patterns;  // Attention ops point into them.
  std::vector<int32_t> kept_values;                  // Besides the logits, those that must outlast a step.
  int32_t logits = OCTAVO_NONE;
  int max_model_len = 0;
  int vocab_size = 0;
  std::vector<AdapterSite> sites;  // Of all stages.
  Encoder encoder;
};

// The fields that name the values which an op reads and then those that it writes, and those values.
std::vector<int32_t*> value_fields(OctavoOp& op);
std::vector<int32_t> values_of(OctavoOp op);
std::vector<int32_t*> weight_fields(OctavoOp& op);

constexpr OctavoDType to_backend(DType dtype) {
  return dtype == DType::kF32 ? OCTAVO_F32 : dtype == DType::kF16 ? OCTAVO_F16 : OCTAVO_BF16;
}

inline float round_to(DType dtype, float value) {
  uint32_t bits = 0;
  convert(&value, DType::kF32, &bits, dtype, 1);
  convert(&bits, dtype, &value, DType::kF32, 1);
  return value;
}

}  // namespace octavo
