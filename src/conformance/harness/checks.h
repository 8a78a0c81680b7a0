// Each check returns nothing if all is well, and otherwise enough to find the fault without
// another run. Having nothing to check is a fault.

#pragma once

#include <string>

#include "conformance/harness/runner.h"

namespace octavo::conformance {

// Every recorded row against the reference; or with a stride, some positions and each one's last.
std::string value_faults(const Runner& runner, int stride = 1);

// Every answer against the specification, applied to the logits that the device computed.
std::string answer_faults(const Runner& runner);

// The rows and answers that two runs of the same tokens both have, bit for bit.
std::string differences(const Program& program, const Sequence& a, const Sequence& b);

}  // namespace octavo::conformance
