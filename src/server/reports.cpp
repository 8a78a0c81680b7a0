// GET /health, /load, /metrics, /v1/models and /version

#include <ctime>

#include "server/json_writer.h"
#include "server/routes.h"

namespace octavo::server {
namespace {

template <typename Value>
HttpResponse object_with(std::string_view name, const Value& value) {
  HttpResponse response;
  JsonWriter(response.body).begin_object().field(name, value).end_object();
  return response;
}

std::string escape_label(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (c == '"' || c == '\\' || c == '\n') escaped += '\\';
    escaped += c == '\n' ? 'n' : c;
  }
  return escaped;
}

void write_permission(JsonWriter& json, std::string_view name, int64_t created) {
  json.begin_object().field("id", format("modelperm-{}", name)).field("object", "model_permission");
  json.field("created", created).field("organization", "*").field("group", nullptr);
  for (const char* allowed : {"allow_sampling", "allow_logprobs", "allow_view"}) json.field(allowed, true);
  for (const char* denied : {"allow_create_engine", "allow_search_indices", "allow_fine_tuning", "is_blocking"}) {
    json.field(denied, false);
  }
  json.end_object();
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

HttpResponse report_metrics(const ServedModel& model) {
  const EngineStats stats = model.engine().stats();
  const std::string labels = format(R"(engine="0",model_name="{}")", escape_label(model.names().front()));
  HttpResponse response{.content_type = "text/plain; version=0.0.4; charset=utf-8"};
  const auto add = [&](std::string_view name, std::string_view type, std::string_view help, auto value) {
    response.body +=
        format("# HELP vllm:{0} {1}\n# TYPE vllm:{0} {2}\nvllm:{0}{{{3}}} {4}\n", name, help, type, labels, value);
  };
  add("num_requests_running", "gauge", "Sequences that are running.", stats.running);
  add("num_requests_waiting", "gauge", "Sequences that are waiting to run.", stats.waiting);
  add("kv_cache_usage_perc", "gauge", "The share of the KV cache that is in use, from 0 to 1.",
      static_cast<double>(stats.pages_in_use) / stats.pages);
  add("num_preemptions_total", "counter", "Times that a sequence gave up its pages.", stats.preemptions);
  return response;
}

HttpResponse report_models(const ServedModel& model) {
  const int64_t now = std::time(nullptr);
  HttpResponse response;
  JsonWriter json(response.body);
  json.begin_object().field("object", "list").key("data").begin_array();
  for (const std::string& name : model.names()) {
    json.begin_object().field("id", name).field("object", "model").field("created", now);
    // Gateways recognise the dialect by this name.
    json.field("owned_by", "vllm").field("root", model.root()).field("parent", nullptr);
    json.field("max_model_len", model.engine().info().max_model_len);
    write_permission(json.key("permission").begin_array(), name, now);
    json.end_array().end_object();
  }
  json.end_array().end_object();
  return response;
}

HttpResponse report_version(const ServedModel& /*model*/) { return object_with("version", OCTAVO_VERSION); }

}  // namespace octavo::server
