// Bad input throws one of these, with one line that names the cause. A broken invariant aborts.

#pragma once

#include <fmt/base.h>

#include <stdexcept>
#include <string>
#include <utility>

#include "base/format.h"

namespace octavo {

class Error : public std::runtime_error {
 public:
  template <typename... Args>
  explicit Error(fmt::format_string<Args...> message, Args&&... args)
      : std::runtime_error(octavo::format(message, std::forward<Args>(args)...)) {}
};

// A request or option that cannot be honoured. `field` is its name as the user wrote it.
class InvalidArgument : public Error {
 public:
  template <typename... Args>
  InvalidArgument(std::string field, fmt::format_string<Args...> message, Args&&... args)
      : Error(message, std::forward<Args>(args)...), field_(std::move(field)) {}

  const std::string& field() const { return field_; }

 private:
  std::string field_;
};

// A model's files are missing, damaged or not supported.
class LoadError : public Error {
 public:
  using Error::Error;
};

// A device is absent, too small, or has failed.
class DeviceError : public Error {
 public:
  using Error::Error;
};

// A good request that cannot be taken now: there are too many, or the engine is asleep.
class Overloaded : public Error {
 public:
  using Error::Error;
};
class Unavailable : public Error {
 public:
  using Error::Error;
};

[[noreturn]] void check_failed(const char* condition, const char* file, int line);

}  // namespace octavo

// Stays on in release builds.
#define OCTAVO_CHECK(condition) ((condition) ? void() : ::octavo::check_failed(#condition, __FILE__, __LINE__))
