// /health, /ping, /load, /v1/models, /version and /reset_prefix_cache

#include <ctime>
#include <optional>

#include "server/json_writer.h"
#include "server/routes.h"

namespace octavo::server {
namespace {

void write_permission(JsonWriter& json, std::string_view name, int64_t created) {
  json.begin_object().field("id", format("modelperm-{}", name)).field("object", "model_permission");
  json.field("created", created).field("organization", "*").field("group", nullptr);
  for (const char* allowed : {"allow_sampling", "allow_logprobs", "allow_view"}) json.field(allowed, true);
  for (const char* denied : {"allow_create_engine", "allow_search_indices", "allow_fine_tuning", "is_blocking"}) {
    json.field(denied, false);
  }
  json.end_object();
}

void write_card(JsonWriter& json, const ServedModel& model, std::string_view name, std::string_view root,
                const std::optional<std::string>& parent) {
  const int64_t now = std::time(nullptr);
  json.begin_object().field("id", name).field("object", "model").field("created", now);
  // Gateways recognise the dialect by this name.
  json.field("owned_by", "vllm").field("root", root).field("parent", parent);
  json.field("max_model_len", model.engine().info().max_model_len);
  write_permission(json.key("permission").begin_array(), name, now);
  json.end_array().end_object();
}

}  // namespace

HttpResponse report_health(const ServedModel& model) {
  const std::optional<std::string> failure = model.engine().failure();
  return failure ? ApiError::from(503, *failure).response() : HttpResponse{.content_type = "text/plain"};
}

HttpResponse report_load(const ServedModel& model) {
  const EngineStats stats = model.engine().stats();
  return object_with("server_load", stats.running + stats.waiting);
}

HttpResponse report_models(const ServedModel& model) {
  HttpResponse response;
  JsonWriter json(response.body);
  json.begin_object().field("object", "list").key("data").begin_array();
  for (const std::string& name : model.names()) write_card(json, model, name, model.root(), std::nullopt);
  for (const auto& [name, path, parent] : model.adapters().list()) {
    write_card(json, model, name, path, parent.empty() ? model.names().front() : parent);
  }
  json.end_array().end_object();
  return response;
}

HttpResponse report_version(const ServedModel& /*model*/) { return object_with("version", OCTAVO_VERSION); }

HttpResponse reset_prefix_cache(const ServedModel& model) {
  model.engine().reset_prefix_cache();
  return object_with("success", true);
}

}  // namespace octavo::server
