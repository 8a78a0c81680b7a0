#pragma once

#include <octavo/backend.h>

#include <memory>
#include <optional>
#include <string>

#include "base/error.h"
#include "worker/backends.h"

namespace octavo::conformance {

// A device of the back end that the engine would find by this name.
class Device {
 public:
  explicit Device(const std::string& name, int threads = 0, int local_rank = 0, int local_ranks = 1);

  const OctavoBackend& api() const { return *api_; }
  OctavoDevice* handle() const { return handle_.get(); }
  const OctavoDeviceInfo& info() const { return info_; }

 private:
  const OctavoBackend* api_;
  std::unique_ptr<OctavoDevice, void (*)(OctavoDevice*)> handle_;
  OctavoDeviceInfo info_{.size = sizeof info_};
};

// What this run checks. Opening a GPU is slow, so the tests share it.
struct Subject {
  std::string name;
  Device device;
  bool is_strict = false;  // A program that it refuses is a failure.
};
std::optional<Subject>& subject();

// Calls a function of the table, and throws Error if it fails.
template <typename Function, typename... Args>
void call(const char* name, Function function, Args... args) {
  OctavoError error{};
  const int status = function(args..., &error);
  if (status == OCTAVO_UNAVAILABLE) throw NoDevice("{}", error.message);
  if (status != OCTAVO_OK) throw Error("{} returned status {}: {}", name, status, error.message);
}

// Ends the running test as skipped, or as failed if the run is strict, by throwing testing::AssertionException.
[[noreturn]] void leave_refused(const char* reason);

}  // namespace octavo::conformance
