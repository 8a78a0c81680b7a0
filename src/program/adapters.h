// Where a LoRA adapter meets a model.

#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "program/interval.h"
#include "step/adapter.h"

namespace octavo {

// A linear that an adapter may change, whole.
struct Adaptable {
  std::vector<std::string> spellings;  // Of its module. The first is the model's own.
  int inputs = 0;
  int outputs = 0;
};

// What one rank computes of it, as a part of an OctavoAdapt.
struct AdapterSite {
  Adaptable linear;
  Interval inputs;
  std::vector<Interval> outputs;
};

// Reads a folder that PEFT wrote. Throws LoadError for whatever would not be applied as PEFT applies it.
Adapter read_adapter(const std::filesystem::path& folder, std::span<const Adaptable> linears, DType dtype,
                     int most_rank);

// The site's part of an adapter. Its rank is 0 if the adapter leaves the linear alone.
Adapter::Factors cut_factors(const Adapter& adapter, const AdapterSite& site, DType dtype);

}  // namespace octavo
