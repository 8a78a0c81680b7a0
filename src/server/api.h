#pragma once

#include "server/http.h"
#include "server/model.h"

namespace octavo::server {

// Sends each request to its route, and turns what is thrown into an error response.
class Api : public HttpService {
 public:
  explicit Api(const ServedModel& model) : model_(model) {}

  std::optional<HttpResponse> answer_at_once(const HttpRequest& request) const override;
  Reply answer(const HttpRequest& request, const Wake& wake) const override;
  HttpResponse refuse(int status, std::string_view reason) const override;

 private:
  const ServedModel& model_;
};

}  // namespace octavo::server
