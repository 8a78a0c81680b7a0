#pragma once

#include <functional>
#include <string>
#include <vector>

#include "conformance/harness/runner.h"

namespace octavo::conformance {

// Ranks as threads of this process, each with a device of its own. They are numbered stage by stage.
class Group {
 public:
  // Throws Error if the back end has too few devices.
  Group(const std::string& backend, int ranks, int stages);

  // Gives each rank its program, finished, and a sequence of these tokens in chunks of several sizes.
  // Returns what each device said about it. A rank that fails ends the process, as the others would wait for ever.
  std::vector<Sequence> run(std::vector<Program>& programs, const Tokens& tokens) const;

 private:
  int ranks_, stages_;
  std::vector<Device> devices_;
};

}  // namespace octavo::conformance
