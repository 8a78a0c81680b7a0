#pragma once

#include <string>
#include <utility>

namespace octavo::server {

// A listening socket. Connections wait in its backlog until a server takes it over.
class Listener {
 public:
  // Port 0 picks a free one. Throws Error.
  Listener(const std::string& host, int port);
  ~Listener();
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;

  const std::string& url() const { return url_; }
  int address_family() const { return address_family_; }

  // The caller now owns the descriptor.
  int release() { return std::exchange(descriptor_, -1); }

 private:
  int descriptor_ = -1;
  int address_family_ = 0;
  std::string url_;
};

}  // namespace octavo::server
