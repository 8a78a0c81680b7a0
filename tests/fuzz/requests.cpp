// A JSON object of a route's "path" and the request's "body"; or else the body of a chat request. It is answered on the
// stub back end, for the model in the folder that OCTAVO_FUZZ_MODEL names.

#include "base/doorbell.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/json.h"
#include "base/utf8.h"
#include "fuzz/target.h"
#include "server/api.h"
#include "server/serve.h"

namespace octavo::fuzz {
namespace {

using namespace server;

struct Service {
  const EngineOptions engine_options = {
      .model = environment_variable({"OCTAVO_FUZZ_MODEL"}), .device = "stub", .load_format = "dummy"};
  const ServerOptions options = {.tool_call_parser = "hermes", .reasoning_parser = "qwen3"};
  Engine engine{engine_options};
  const ServedModel model{engine, ModelSettings(engine_options, options)};
  const ApiKeys keys{{}};
  const Cors cors{options};
  const Api api{model, keys, cors, ""};
};

HttpRequest request_of(std::string_view input) {
  HttpRequest request = {"POST", "/v1/chat/completions", std::string(input)};
  try {
    const Field fields = Field::parse(input);
    return {"POST", fields["path"].as<std::string>(), fields["body"].spelling()};
  } catch (const Error&) {
    return request;
  }
}

void check_json(std::string_view text) {
  OCTAVO_CHECK(is_utf8(text) && Json::accept(text));
  OCTAVO_CHECK(text.find(R"("type":"InternalServerError")") == std::string_view::npos);
}

void check_events(std::string_view events) {
  constexpr std::string_view kData = "data: ";
  for (size_t end = 0; (end = events.find('\n')) != std::string_view::npos; events.remove_prefix(end + 1)) {
    const std::string_view line = events.substr(0, end);
    if (line.starts_with(kData) && line != "data: [DONE]") check_json(line.substr(kData.size()));
  }
}

// It hangs up on a long reply.
void follow(Reply reply, Doorbell& bell) {
  constexpr int kMostPolls = 32;
  for (int polls = 0; polls < kMostPolls; ++polls) {
    if (const auto* response = std::get_if<HttpResponse>(&reply)) {
      OCTAVO_CHECK(response->status < 500);
      if (response->content_type == "application/json") check_json(response->body);
      return;
    }
    if (const auto* stream = std::get_if<std::unique_ptr<EventStream>>(&reply)) {
      std::string events;
      const bool is_done = (*stream)->poll(events);
      check_events(events);
      if (is_done) return;
    } else if (const auto& pending = std::get<std::unique_ptr<PendingResponse>>(reply); pending->poll()) {
      reply = pending->finish();
      continue;
    }
    bell.answer();
  }
}

}  // namespace

void check(std::string_view input) {
  static const Service service;
  const HttpRequest request = request_of(input);
  Doorbell bell;
  std::optional<HttpResponse> response = service.api.answer_at_once(request);
  follow(response ? std::move(*response) : service.api.answer(request, [&] { bell.ring(); }), bell);
}

}  // namespace octavo::fuzz
