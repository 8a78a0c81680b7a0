#pragma once

#include <exception>
#include <string>
#include <string_view>

#include "base/error.h"
#include "server/http.h"

namespace octavo::server {

// A body that is not JSON, or a field of the wrong type.
class SchemaError : public InvalidArgument {
 public:
  using InvalidArgument::InvalidArgument;
};

class UnknownModel : public InvalidArgument {
 public:
  using InvalidArgument::InvalidArgument;
};

// A failure as vLLM reports it.
struct ApiError {
  int status = 0;
  std::string_view type;
  std::string message;
  std::string param;  // Empty if no field is at fault.

  static ApiError from(const std::exception& exception);
  // Its type is the name of the status.
  static ApiError from(int status, std::string_view message);

  std::string json() const;
  HttpResponse response() const { return response_with(json()); }
  // For another protocol's spelling of it.
  HttpResponse response_with(std::string body) const;
};

}  // namespace octavo::server
