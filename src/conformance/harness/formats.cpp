#include "conformance/harness/formats.h"

#include <algorithm>

namespace octavo::conformance {
namespace {

Formats with_plain_inputs(OctavoPacking packing) {
  if (packing == OCTAVO_FP8) return {{packing, 0}, {packing, 128}, {packing, 32}, {packing, 64}};
  Formats formats{{packing, packing == OCTAVO_INT4 ? 128 : 0},
                  {packing, 128, 1},
                  {packing, packing == OCTAVO_INT4 ? 0 : 128},
                  {packing, 0, 1}};
  for (const int group : {32, 64}) formats.insert(formats.end(), {{packing, group}, {packing, group, 1}});
  return formats;
}

// Scaled by the row; by a fixed scale that clamps at 1.1; and by one that leaves small numbers few bits.
Formats with_whole_rows(OctavoPacking packing) {
  const OctavoFormat dynamic{.packing = packing, .input = packing};
  Formats formats(3, dynamic);
  formats[1].input_scale = packing == OCTAVO_FP8 ? 1.1F / 448 : 1.1F / 127;
  formats[2].input_scale = packing == OCTAVO_FP8 ? 2.3F : 0.07F;
  return formats;
}

Formats with_fp8_inputs() {
  Formats formats = with_whole_rows(OCTAVO_FP8);
  formats.insert(formats.begin() + 1, {.packing = OCTAVO_FP8, .group = 128, .input = OCTAVO_FP8, .input_group = 128});
  return formats;
}

Formats with_input_groups(int input_group) {
  const Formats narrow = with_plain_inputs(OCTAVO_INT4);
  const Formats wide = with_plain_inputs(OCTAVO_INT8);
  Formats formats;
  for (size_t i = 0; i < narrow.size(); ++i) formats.insert(formats.end(), {narrow[i], wide[i]});
  for (OctavoFormat& format : formats) {
    format.input = OCTAVO_INT8;
    format.input_group = format.group == 0 ? input_group : std::min(format.group, input_group);
  }
  return formats;
}

}  // namespace

Formats formats_of(Scheme scheme, const OctavoDeviceInfo& device, OctavoDType dtype) {
  const bool may_round = dtype != OCTAVO_F32;
  switch (scheme) {
    case Scheme::kInt4: return with_plain_inputs(OCTAVO_INT4);
    case Scheme::kInt8: return with_plain_inputs(OCTAVO_INT8);
    case Scheme::kFp8: return with_plain_inputs(OCTAVO_FP8);
    case Scheme::kFp8Inputs: return may_round && device.fp8_inputs != 0 ? with_fp8_inputs() : Formats{};
    case Scheme::kInt8Inputs: return may_round && device.int8_inputs != 0 ? with_whole_rows(OCTAVO_INT8) : Formats{};
    case Scheme::kInt8InputGroups: break;
  }
  return may_round && device.int8_input_group > 0 ? with_input_groups(device.int8_input_group) : Formats{};
}

}  // namespace octavo::conformance
