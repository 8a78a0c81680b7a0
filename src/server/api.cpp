#include "server/api.h"

#include <array>

#include "base/join.h"
#include "server/anthropic_format.h"
#include "server/content.h"
#include "server/routes.h"

namespace octavo::server {
namespace {

using Report = HttpResponse (*)(const ServedModel&);
using Compute = HttpResponse (*)(const Call&);
using Generate = Job (*)(const Call&);

enum class Errors : uint8_t { kOpenAi, kAnthropic };

struct Route {
  std::string_view method;
  std::string_view path;
  std::variant<Report, Compute, Generate> handler;
  bool needs_key = true;
  Errors errors = Errors::kOpenAi;
  bool changes_adapters = false;
};

constexpr auto kRoutes = std::to_array<Route>({
    {"POST", "/v1/chat/completions", read_chat_completion},
    {"POST", "/v1/completions", read_completion},
    {"POST", "/v1/responses", read_response},
    {"POST", "/v1/messages", read_anthropic_message, true, Errors::kAnthropic},
    {"POST", "/v1/messages/count_tokens", count_anthropic_tokens, true, Errors::kAnthropic},
    {"POST", "/tokenize", tokenize},
    {"POST", "/detokenize", detokenize},
    {.method = "POST", .path = "/v1/load_lora_adapter", .handler = load_lora_adapter, .changes_adapters = true},
    {.method = "POST", .path = "/v1/unload_lora_adapter", .handler = unload_lora_adapter, .changes_adapters = true},
    {"POST", "/reset_prefix_cache", reset_prefix_cache},
    {"GET", "/v1/models", report_models},
    {"GET", "/health", report_health, false},
    {"GET", "/ping", report_health, false},
    {"POST", "/ping", report_health, false},
    {"GET", "/load", report_load},
    {"GET", "/metrics", report_metrics},
    {"GET", "/version", report_version},
});

// The one with the request's method, or else any with its path.
const Route* find_route(const HttpRequest& request, std::string_view root_path) {
  std::string_view path = request.path;
  if (path.ends_with('/')) path.remove_suffix(1);
  const std::string_view below_root = path.starts_with(root_path) ? path.substr(root_path.size()) : path;
  const Route* found = nullptr;
  for (const Route& route : kRoutes) {
    if (route.path != path && route.path != below_root) continue;
    if (found == nullptr || route.method == request.method) found = &route;
  }
  return found;
}

std::string methods_of(std::string_view path) {
  std::vector<std::string_view> methods;
  for (const Route& route : kRoutes) {
    if (route.path == path) methods.push_back(route.method);
  }
  return join(methods, ", ");
}

HttpResponse error_response(const Route& route, const ApiError& error) {
  return route.errors == Errors::kAnthropic ? anthropic_error(error) : error.response();
}

HttpResponse unauthorized(const Route* route) {
  HttpResponse response{401, R"({"error":"Unauthorized"})"};
  if (route != nullptr && route->errors == Errors::kAnthropic) {
    response = anthropic_error({.status = 401, .message = "the API key is missing or wrong"});
  }
  response.headers.emplace_back("WWW-Authenticate", "Bearer");
  return response;
}

// All of a request that comes before the engine.
Errands::Sequel prepare(const Route& route, const Call& call) {
  const auto respond = [](HttpResponse response) {
    return [response = std::move(response)](const Wake&) mutable { return std::move(response); };
  };
  try {
    const std::shared_ptr<const Adapter> adapter = call.model.adapter_for(call.body["model"]);
    if (const auto* compute = std::get_if<Compute>(&route.handler)) return respond((*compute)(call));
    const auto job = std::make_shared<Job>(std::get<Generate>(route.handler)(call));
    for (Request& request : job->requests) request.adapter = adapter;
    return [&route, &engine = call.model.engine(), job](const Wake& wake) -> Reply {
      try {
        return start_job(engine, std::move(*job), wake);
      } catch (const std::exception& error) {
        return error_response(route, ApiError::from(error));
      }
    };
  } catch (const std::exception& error) {
    return respond(error_response(route, ApiError::from(error)));
  }
}

}  // namespace

Api::Api(const ServedModel& model, const ApiKeys& keys, const Cors& cors, std::string root_path)
    : model_(model), keys_(keys), cors_(cors), root_path_(std::move(root_path)) {
  if (!root_path_.starts_with('/')) root_path_.insert(0, 1, '/');
  if (root_path_.ends_with('/')) root_path_.pop_back();
}

std::optional<HttpResponse> Api::answer_at_once(const HttpRequest& request) const {
  // Browsers send a preflight without the key.
  if (std::optional<HttpResponse> response = cors_.answer_preflight(request)) return response;
  const Route* route = find_route(request, root_path_);
  if ((route == nullptr || route->needs_key) && !keys_.admit(request)) return unauthorized(route);
  if (route == nullptr) return refuse(404, format("there is no route {:.200}", request.path));
  if (route->changes_adapters && !model_.allows_lora_updates()) {
    return refuse(404,
                  format("{} needs OCTAVO_ALLOW_RUNTIME_LORA_UPDATING=1 in the server's environment", route->path));
  }
  if (route->method != request.method) {
    const std::string methods = methods_of(route->path);
    HttpResponse response =
        error_response(*route, ApiError::from(405, format("{} takes only {}", route->path, methods)));
    response.headers.emplace_back("Allow", methods);
    return response;
  }
  if (const auto* report = std::get_if<Report>(&route->handler)) return (*report)(model_);
  return std::nullopt;
}

Reply Api::answer(const HttpRequest& request, const Wake& wake) const {
  const Route& route = *find_route(request, root_path_);
  try {
    const Field body = Field::parse(request.body);
    const bool may_wait = route.changes_adapters || (model_.takes_images() && mentions_images(body));
    if (!may_wait) return prepare(route, {model_, body})(wake);
    return errands_.start(
        [&route, &model = model_, body](const std::stop_token& stop) { return prepare(route, {model, body, stop}); },
        wake);
  } catch (const std::exception& error) {
    return error_response(route, ApiError::from(error));
  }
}

HttpResponse Api::refuse(int status, std::string_view reason) const {
  return ApiError::from(status, reason).response();
}

}  // namespace octavo::server
