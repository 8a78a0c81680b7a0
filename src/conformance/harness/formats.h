#pragma once

#include <octavo/backend.h>

#include <vector>

namespace octavo::conformance {

using Formats = std::vector<OctavoFormat>;

// Families of formats, which a back end is likely to give kernels of their own.
enum class Scheme { kInt4, kInt8, kFp8, kFp8Inputs, kInt8Inputs, kInt8InputGroups };

// All that the core may give this device, the two commonest first. None if the device does not ask
// for the scheme's inputs.
Formats formats_of(Scheme scheme, const OctavoDeviceInfo& device, OctavoDType dtype);

}  // namespace octavo::conformance
