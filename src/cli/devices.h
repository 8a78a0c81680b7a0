// The subcommands about back ends.

#pragma once

#include <string>

namespace octavo {

// Each back end with its devices and abilities, or with why it is unavailable.
void print_devices();

// Each field is the flag of the same name.
struct ConformanceOptions {
  std::string device;
  std::string filter = "*";
  bool strict = false;
};

// Becomes the suite's program, which is apart so that the engine need not carry it.
[[noreturn]] void run_conformance(const ConformanceOptions& options);

}  // namespace octavo
