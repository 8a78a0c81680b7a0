#pragma once

#include "server/api_keys.h"
#include "server/cors.h"
#include "server/errands.h"
#include "server/http.h"
#include "server/model.h"

namespace octavo::server {

// Sends each request that may pass to its route, and turns what is thrown into an error response.
class Api : public HttpService {
 public:
  // Routes answer both with and without `root_path` before them.
  Api(const ServedModel& model, const ApiKeys& keys, const Cors& cors, std::string root_path);

  Headers headers_for(const HttpRequest& request) const override { return cors_.headers_for(request); }
  std::optional<HttpResponse> answer_at_once(const HttpRequest& request) const override;
  Reply answer(HttpRequest request, const Wake& wake) const override;
  HttpResponse refuse(int status, std::string_view reason) const override;

 private:
  const ServedModel& model_;
  const ApiKeys& keys_;
  const Cors& cors_;
  std::string root_path_;
  mutable Errands errands_;
};

}  // namespace octavo::server
