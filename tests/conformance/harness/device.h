#pragma once

#include <octavo/backend.h>

#include <memory>
#include <string>

#include "base/error.h"

namespace octavo::conformance {

// There is no such library, or it reports OCTAVO_UNAVAILABLE.
class Unavailable : public Error {
 public:
  using Error::Error;
};

// A device of ../lib/liboctavo-NAME.so, relative to this program.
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

// Calls a function of the table, and throws Error if it fails.
template <typename Function, typename... Args>
void call(const char* name, Function function, Args... args) {
  OctavoError error{};
  const int status = function(args..., &error);
  if (status == OCTAVO_UNAVAILABLE) throw Unavailable("{}", error.message);
  if (status != OCTAVO_OK) throw Error("{} returned status {}: {}", name, status, error.message);
}

}  // namespace octavo::conformance
