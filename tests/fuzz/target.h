// Each fuzz target is a file that defines `check`. It is linked with libFuzzer, or else with a main that replays files.

#pragma once

#include <string_view>

namespace octavo::fuzz {

// Aborts, or lets an exception out, if the input shows a fault.
void check(std::string_view input);

}  // namespace octavo::fuzz
