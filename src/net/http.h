#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"
#include "net/url.h"

namespace octavo {

class Hangup;

// A failure that may pass.
class TransientError : public LoadError {
 public:
  using LoadError::LoadError;

  std::optional<std::chrono::seconds> retry_after;
};

// One request on a connection of its own, through the environment's proxy. Redirects are not
// followed. Throws TransientError, or LoadError where trying again cannot help.
class HttpExchange {
 public:
  using Headers = std::map<std::string, std::string>;

  // A numeric `address` is connected to in place of the host's own or a proxy's.
  HttpExchange(const std::string& method, const Url& url, const Headers& headers, std::chrono::seconds timeout,
               const std::string& body = "", Hangup* hangup = nullptr, const std::string& address = "");
  ~HttpExchange();

  int status() const;
  // Empty if absent.
  std::string header(const std::string& name) const;
  // The next part of the body, valid until the next call. Empty at its end.
  std::string_view read();

 private:
  struct Connection;
  std::unique_ptr<Connection> connection_;
};

}  // namespace octavo
