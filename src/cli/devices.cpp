#include "cli/devices.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <iostream>
#include <vector>

#include "base/join.h"
#include "program/program.h"
#include "worker/device.h"

namespace octavo {
namespace {

void print_row(std::string_view label, const std::string& text) {
  if (!text.empty()) std::cout << format("  {:<12} {}\n", label, text);
}

void print_abilities(const OctavoDeviceInfo& info) {
  std::vector<std::string_view> dtypes, has, lacks;
  for (const DType dtype : {DType::kBF16, DType::kF16, DType::kF32}) {
    if ((info.dtypes >> to_backend(dtype) & 1) != 0) dtypes.push_back(name_of(dtype));
  }
  for (const auto& [name, is_declared] : {std::pair{"batch invariance", info.keeps_rule != 0},
                                          {"overlapping steps", info.max_steps_in_flight > 1},
                                          {"images", info.images != 0},
                                          {"LoRA adapters", info.adapters != 0},
                                          {"speculation", info.guesses != 0},
                                          {"sparse prefill", info.sparse_prefill != 0},
                                          {"FP8 inputs", info.fp8_inputs != 0},
                                          {"INT8 inputs", info.int8_inputs != 0}}) {
    (is_declared ? has : lacks).emplace_back(name);
  }
  print_row("dtypes", join(dtypes, ", "));
  print_row("pages", format("{} tokens", info.page_size));
  print_row("has", join(has, ", "));
  print_row("lacks", join(lacks, ", "));
}

void print_backend(const std::string& name) {
  const OctavoDeviceInfo first = Device::open(name).describe();
  Place place;
  place.local_ranks = std::max(first.device_count, 1);
  for (; place.local_rank < place.local_ranks; ++place.local_rank) {
    const OctavoDeviceInfo info = place.local_rank == 0 ? first : Device::open(name, place).describe();
    print_row(format("device {}", place.local_rank),
              format("{}: {} free of {}", info.name, format_bytes(info.free_bytes), format_bytes(info.total_bytes)));
  }
  print_abilities(first);
}

}  // namespace

void print_devices() {
  for (const auto& [name, path] : find_backends()) {
    std::cout << format("{} ({})", name, path.string()) << std::endl;  // NOLINT(*-endl): the library may crash.
    try {
      print_backend(name);
    } catch (const DeviceError& error) {
      std::string reason = error.what();
      print_row("unavailable", reason.starts_with(name + ": ") ? reason.substr(name.size() + 2) : reason);
    }
  }
  std::cout << std::flush;
}

void run_conformance(const ConformanceOptions& options) {
  const std::string program = library_folder().parent_path() / "bin" / "octavo-conformance";
  const std::string filter = "--gtest_filter=" + options.filter;
  execl(program.c_str(), program.c_str(), options.device.c_str(), filter.c_str(), options.strict ? "--strict" : nullptr,
        nullptr);
  throw Error("cannot run {}: {}", program, std::strerror(errno));
}

}  // namespace octavo
