#pragma once

#include <octavo/backend.h>

#include <memory>
#include <string>

#include "step/place.h"
#include "worker/backends.h"

namespace octavo {

// The device would take the program in BF16, though not in F16.
class NeedsBf16 : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

// A device, opened through its back end's shared library. Failures throw DeviceError.
class Device {
 public:
  // `backend` is a back end's name, or "auto" for CUDA if this machine can run it, and else the CPU.
  static Device open(const std::string& backend, const Place& place = {});

  const std::string& backend() const { return backend_; }
  // Why "auto" did not choose a faster back end, if there is one.
  const std::string& passed_over() const { return passed_over_; }
  OctavoDeviceInfo describe() const;

  const OctavoBackend& table() const { return *table_; }
  OctavoDevice* handle() const { return handle_.get(); }

  // Calls a function of the table, adding the last argument and checking the status.
  template <typename... Parameters, typename... Arguments>
  void call(OctavoStatus (*OctavoBackend::*function)(Parameters...), Arguments... arguments) const {
    OctavoError error;
    error.message[0] = '\0';
    const OctavoStatus status = (table_->*function)(arguments..., &error);
    if (status != OCTAVO_OK) fail(status, error);
  }

 private:
  Device(std::string backend, const Place& place);
  [[noreturn]] void fail(OctavoStatus status, const OctavoError& error) const;

  std::string backend_;
  std::string passed_over_;
  const OctavoBackend* table_;
  std::unique_ptr<OctavoDevice, void (*)(OctavoDevice*)> handle_;
};

}  // namespace octavo
