#pragma once

#include <string>
#include <vector>

#include "base/hash.h"
#include "server/http.h"

namespace octavo::server {

class ApiKeys {
 public:
  // Without any keys, takes the environment's if it has one. Throws InvalidArgument.
  explicit ApiKeys(std::vector<std::string> keys);

  // Whether the request bears one of the keys, or there are none. The time that this takes tells
  // nothing of them.
  bool admit(const HttpRequest& request) const;

 private:
  bool has(std::string_view key) const;

  std::vector<Digest> digests_;
};

}  // namespace octavo::server
