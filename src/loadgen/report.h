#pragma once

#include <span>
#include <string>

#include "loadgen/client.h"

namespace octavo::loadgen {

struct Report {
  std::string text;  // A table, for a person.
  std::string json;  // With the keys of `vllm bench serve`.
};

// Only the requests that succeeded count towards rates and latencies.
Report make_report(const LoadOptions& options, std::span<const Outcome> outcomes, double seconds);

}  // namespace octavo::loadgen
