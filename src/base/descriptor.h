#pragma once

#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "base/error.h"

namespace octavo {

// Owns a file descriptor, or nothing.
class Descriptor {
 public:
  Descriptor() = default;
  // Each takes what a system call returned. The second throws Error if that failed; `purpose` completes "cannot ...".
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(int number, const char* purpose) : number_(number) {
    if (number < 0) throw Error("cannot {}: {}", purpose, std::generic_category().message(errno));
  }
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  // It leaves errno as it was.
  ~Descriptor() {
    const int cause = errno;
    if (number_ >= 0) close(number_);
    errno = cause;
  }

  explicit operator bool() const { return number_ >= 0; }
  int get() const { return number_; }
  int release() { return std::exchange(number_, -1); }

 private:
  int number_ = -1;
};

}  // namespace octavo
