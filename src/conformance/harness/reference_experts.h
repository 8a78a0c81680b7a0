#pragma once

#include "conformance/harness/estimate.h"
#include "conformance/harness/program.h"

namespace octavo::conformance {

// One row of OctavoExperts. Where rounding could change the choice, all that the experts in
// question would add counts as error. An exact tie is not in question.
Estimate mix_experts(const Program& program, const OctavoExperts& op, const Estimate& in);

}  // namespace octavo::conformance
