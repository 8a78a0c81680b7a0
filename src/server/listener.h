#pragma once

#include <filesystem>
#include <string>

#include "base/descriptor.h"

namespace octavo::server {

// A listening socket. Connections wait in its backlog until a server takes it over.
class Listener {
 public:
  // Port 0 picks a free one. Throws Error.
  Listener(const std::string& host, int port);
  // A Unix socket, whose file lasts as long as this does. Throws Error.
  explicit Listener(const std::filesystem::path& file);
  ~Listener();
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;

  // As in "127.0.0.1:8000" or "unix:/run/octavo.sock".
  const std::string& address() const { return address_; }
  int address_family() const { return address_family_; }

  // The caller now owns the descriptor.
  int release() { return descriptor_.release(); }

 private:
  Descriptor descriptor_;
  int address_family_ = 0;
  std::string address_;
  std::filesystem::path file_;
};

}  // namespace octavo::server
