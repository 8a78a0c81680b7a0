#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/http.h"
#include "server/serve.h"

namespace octavo::server {

// Tells browsers what pages from other origins may do. It is they that enforce it.
class Cors {
 public:
  // Throws InvalidArgument.
  explicit Cors(const ServerOptions& options);

  // For any response to the request, a preflight's too.
  Headers headers_for(const HttpRequest& request) const;
  // Nothing, unless the request is a preflight.
  std::optional<HttpResponse> answer_preflight(const HttpRequest& request) const;

 private:
  // In each, "*" stands for all.
  std::vector<std::string> origins_;
  std::vector<std::string> methods_;
  std::vector<std::string> headers_;  // In lower case.
  bool allow_credentials_;
};

}  // namespace octavo::server
