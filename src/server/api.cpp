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

// Routes that change the server are off unless its environment says so.
enum class Changes : uint8_t { kNothing, kAdapters, kEngine };

// A larger body may take long to read, and so is kept from the few workers.
constexpr size_t kMostQuickBytes = 256 << 10;

struct Route {
  std::string_view method;
  std::string_view path;
  std::variant<Report, Compute, Generate> handler;
  bool needs_key = true;
  Errors errors = Errors::kOpenAi;
  Changes changes = Changes::kNothing;
};

constexpr auto kRoutes = std::to_array<Route>({
    {"POST", "/v1/chat/completions", read_chat_completion},
    {"POST", "/v1/completions", read_completion},
    {"POST", "/v1/responses", read_response},
    {"POST", "/v1/messages", read_anthropic_message, true, Errors::kAnthropic},
    {"POST", "/v1/messages/count_tokens", count_anthropic_tokens, true, Errors::kAnthropic},
    {"POST", "/tokenize", tokenize},
    {"POST", "/detokenize", detokenize},
    {.method = "POST", .path = "/v1/load_lora_adapter", .handler = load_lora_adapter, .changes = Changes::kAdapters},
    {.method = "POST",
     .path = "/v1/unload_lora_adapter",
     .handler = unload_lora_adapter,
     .changes = Changes::kAdapters},
    {.method = "POST", .path = "/pause", .handler = pause_generation, .changes = Changes::kEngine},
    {.method = "POST", .path = "/resume", .handler = resume_generation, .changes = Changes::kEngine},
    {.method = "POST", .path = "/sleep", .handler = go_to_sleep, .changes = Changes::kEngine},
    {.method = "POST", .path = "/wake_up", .handler = wake_up, .changes = Changes::kEngine},
    {.method = "POST", .path = "/reload_weights", .handler = reload_weights, .changes = Changes::kEngine},
    {"GET", "/is_paused", report_paused},
    {"GET", "/is_sleeping", report_sleeping},
    {"GET", "", report_page, false},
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

// Null if the route is on.
const char* missing_switch(const Route& route, const ServedModel& model) {
  if (route.changes == Changes::kAdapters && !model.allows_lora_updates()) return "OCTAVO_ALLOW_RUNTIME_LORA_UPDATING";
  if (route.changes == Changes::kEngine && !model.allows_controls()) return "OCTAVO_SERVER_DEV_MODE";
  return nullptr;
}

Errands::Sequel respond(HttpResponse response) {
  return [response = std::move(response)](const Wake&) mutable { return std::move(response); };
}

// What `work` throws becomes the response.
Errands::Sequel attempt(const Route& route, const auto& work) {
  try {
    return work();
  } catch (const std::exception& error) {
    return respond(error_response(route, ApiError::from(error)));
  }
}

Errands::Sequel start_later(const Route& route, Engine& engine, const std::shared_ptr<Job>& job) {
  return [&route, &engine, job](const Wake& wake) -> Reply {
    try {
      return start_job(engine, std::move(*job), wake);
    } catch (const std::exception& error) {
      return error_response(route, ApiError::from(error));
    }
  };
}

// All of a request that comes before the engine. A grammar may take seconds to compile, and so is an errand.
Errands::Sequel prepare(const Route& route, const Call& call, Errands& errands) {
  const std::shared_ptr<const Adapter> adapter = call.model.adapter_for(call.body["model"]);
  if (const auto* compute = std::get_if<Compute>(&route.handler)) return respond((*compute)(call));
  const auto job = std::make_shared<Job>(std::get<Generate>(route.handler)(call));
  for (Request& request : job->requests) request.adapter = adapter;
  Engine& engine = call.model.engine();
  if (!job->requests.front().params.structured_outputs) return start_later(route, engine, job);
  const auto compile = [&route, &engine, job](const std::stop_token&) {
    return attempt(route, [&] {
      prepare_job(engine, *job);
      return start_later(route, engine, job);
    });
  };
  return [&errands, compile](const Wake& wake) { return errands.start(compile, wake); };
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
  if (const char* variable = missing_switch(*route, model_)) {
    return refuse(404, format("{} needs {}=1 in the server's environment", route->path, variable));
  }
  if (route->method != request.method) {
    const std::string methods = methods_of(route->path);
    HttpResponse response =
        error_response(*route, ApiError::from(405, format("{:.200} takes only {}", request.path, methods)));
    response.headers.emplace_back("Allow", methods);
    return response;
  }
  if (const auto* report = std::get_if<Report>(&route->handler)) return (*report)(model_);
  try {
    if (std::holds_alternative<Generate>(route->handler)) model_.engine().check_open();
  } catch (const Error& error) {
    return error_response(*route, ApiError::from(error));
  }
  return std::nullopt;
}

Reply Api::answer(HttpRequest request, const Wake& wake) const {
  const Route& route = *find_route(request, root_path_);
  const auto as_errand = [&](auto read_body) {
    auto work = [this, &route, read_body = std::move(read_body)](const std::stop_token& stop) {
      return attempt(route, [&] { return prepare(route, {model_, read_body(), stop}, errands_); });
    };
    return errands_.start(std::move(work), wake);
  };
  try {
    if (request.body.size() > kMostQuickBytes) {
      return as_errand([text = std::move(request.body), hold = request.hold] { return Field::parse(text); });
    }
    const bool is_in_query = route.changes == Changes::kEngine && !request.query.empty();
    const Field body =
        is_in_query ? Field::parse_query(request.query)
                    : Field::parse(route.changes == Changes::kEngine && request.body.empty() ? "{}" : request.body);
    const bool may_wait = route.changes != Changes::kNothing || (model_.takes_images() && mentions_images(body));
    if (may_wait) return as_errand([body] { return Field(body); });
    return prepare(route, {model_, body}, errands_)(wake);
  } catch (const std::exception& error) {
    return error_response(route, ApiError::from(error));
  }
}

HttpResponse Api::refuse(int status, std::string_view reason) const {
  return ApiError::from(status, reason).response();
}

}  // namespace octavo::server
