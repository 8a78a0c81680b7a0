#pragma once

#include <octavo/backend.h>

#include <filesystem>
#include <memory>
#include <string>

#include "step/place.h"

namespace octavo {

// The folder of liboctavo; or, for a program in bin/ that has this code itself, the lib/ beside it.
std::filesystem::path library_folder();

// A device, opened through its back end's shared library. Failures throw DeviceError.
class Device {
 public:
  // `backend` is a back end's name, or "auto" for the fastest that this machine can run.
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
