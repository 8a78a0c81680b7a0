#include "worker/device.h"

#include <algorithm>
#include <cstring>

#include "base/environment.h"
#include "base/error.h"
#include "base/parse_number.h"

namespace octavo {
namespace {

int thread_override() {
  constexpr int kMaxThreads = 4096;
  const std::string text = environment_variable({"OCTAVO_NUM_THREADS"});
  if (text.empty()) return 0;
  const int threads = parse_number<int>(text).value_or(0);
  if (threads < 1 || threads > kMaxThreads) {
    throw InvalidArgument("OCTAVO_NUM_THREADS", "OCTAVO_NUM_THREADS must be from 1 to {}, not '{}'", kMaxThreads, text);
  }
  return threads;
}

}  // namespace

Device Device::open(const std::string& backend, const Place& place) {
  if (backend != "auto") return {backend_called(backend), place};
  try {
    return {"cuda", place};
  } catch (const NoDevice& reason) {
    Device cpu("cpu", place);
    cpu.passed_over_ = reason.what();
    return cpu;
  }
}

Device::Device(std::string backend, const Place& place)
    : backend_(std::move(backend)), table_(&load_backend(backend_)), handle_(nullptr, table_->close) {
  const OctavoDeviceOptions options = {.size = sizeof options,
                                       .threads = thread_override(),
                                       .local_rank = place.local_rank,
                                       .local_ranks = place.local_ranks,
                                       .has_own_cpus = static_cast<uint8_t>(place.has_own_cpus)};
  OctavoDevice* handle = nullptr;
  call(&OctavoBackend::open, &options, &handle);
  handle_.reset(handle);
}

OctavoDeviceInfo Device::describe() const {
  OctavoDeviceInfo info = {.size = sizeof info};
  call(&OctavoBackend::describe, handle(), &info);
  info.name[sizeof info.name - 1] = '\0';
  if (info.dtypes == 0 || info.page_size < 1 || info.max_steps_in_flight < 1) {
    throw DeviceError("{}: the back end must declare a dtype, a page size and a step in flight", backend_);
  }
  info.max_steps_in_flight = std::min(info.max_steps_in_flight, 2);
  return info;
}

void Device::fail(OctavoStatus status, const OctavoError& error) const {
  const std::string_view message(error.message, strnlen(error.message, sizeof error.message));
  if (status == OCTAVO_UNAVAILABLE) throw NoDevice("{}: {}", backend_, message);
  if (status == OCTAVO_NEEDS_BF16) throw NeedsBf16("{}: {}", backend_, message);
  throw DeviceError("{}: {}", backend_, message);
}

}  // namespace octavo
