#include "server/api.h"

#include <algorithm>
#include <array>

#include "server/routes.h"

namespace octavo::server {
namespace {

using Report = HttpResponse (*)(const ServedModel&);
using Compute = HttpResponse (*)(const ServedModel&, const Field&);
using Generate = Job (*)(const ServedModel&, const Field&);

struct Route {
  std::string_view method;
  std::string_view path;
  std::variant<Report, Compute, Generate> handler;
};

constexpr auto kRoutes = std::to_array<Route>({
    {"POST", "/v1/chat/completions", read_chat_completion},
    {"POST", "/v1/completions", read_completion},
    {"POST", "/tokenize", tokenize},
    {"POST", "/detokenize", detokenize},
    {"GET", "/v1/models", report_models},
    {"GET", "/health", report_health},
    {"GET", "/load", report_load},
    {"GET", "/metrics", report_metrics},
    {"GET", "/version", report_version},
});

const Route* find_route(std::string_view path) {
  if (path.ends_with('/')) path.remove_suffix(1);
  const auto* route = std::ranges::find(kRoutes, path, &Route::path);
  return route == kRoutes.end() ? nullptr : route;
}

}  // namespace

std::optional<HttpResponse> Api::answer_at_once(const HttpRequest& request) const {
  const Route* route = find_route(request.path);
  if (route == nullptr) return refuse(404, format("there is no route {:.200}", request.path));
  if (route->method != request.method) {
    HttpResponse response = refuse(405, format("{} takes only {}", route->path, route->method));
    response.headers.emplace_back("Allow", route->method);
    return response;
  }
  if (const auto* report = std::get_if<Report>(&route->handler)) return (*report)(model_);
  return std::nullopt;
}

Reply Api::answer(const HttpRequest& request, const Wake& wake) const {
  try {
    const Field body = Field::parse(request.body);
    model_.check_name(body["model"]);
    const auto& handler = find_route(request.path)->handler;
    if (const auto* compute = std::get_if<Compute>(&handler)) return (*compute)(model_, body);
    return start_job(model_.engine(), std::get<Generate>(handler)(model_, body), wake);
  } catch (const std::exception& error) {
    return ApiError::from(error).response();
  }
}

HttpResponse Api::refuse(int status, std::string_view reason) const {
  return ApiError::from(status, reason).response();
}

}  // namespace octavo::server
