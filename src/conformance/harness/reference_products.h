// Products with weights of any OctavoFormat, and the rounding of inputs, keys and values to 8 bits.

#pragma once

#include "conformance/harness/estimate.h"

namespace octavo::conformance {

// scale * (x / scale, clamped and rounded to INT8 or FP8). The back end's quotient may be off by x's
// error and by `slack` times x. Only where that could change the rounding does the rounding count as error.
Number quantized(Number x, OctavoPacking packing, double scale, double slack);

// With one of the equal parts into which the weight's rows fall.
Estimate linear(Estimate in, const Weight& weight, const float* bias, int part = 0, int parts = 1);

// As OctavoGather.
Estimate gather(const Estimate& in, const float* order, size_t width);

}  // namespace octavo::conformance
