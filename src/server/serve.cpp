#include "server/serve.h"

#include <csignal>
#include <cstdlib>

#include "base/doorbell.h"
#include "base/error.h"
#include "base/log.h"
#include "net/system.h"
#include "server/api.h"
#include "server/heap.h"
#include "server/http_server.h"
#include "server/status_line.h"

namespace octavo {
namespace {

// For clients to get their errors, and for a probe to see /health fail.
constexpr std::chrono::seconds kFailureGrace{2};
// For the last chunks of aborted requests to go out.
constexpr std::chrono::seconds kAbortGrace{1};

// Rung with a signal's number, or else with this.
constexpr size_t kNoSignal = 0;

// Returns what ended it.
size_t await_end(Doorbell& bell, const Engine& engine, bool logs_status) {
  for (server::StatusLine status(engine);;) {
    const std::vector<size_t> rings = bell.answer_within(server::StatusLine::kInterval);
    if (!rings.empty()) return rings.size() == 1 ? rings.front() : SIGINT;
    if (logs_status) status.log();
    server::return_free_memory();
  }
}

// Another signal, or a failure, cuts it short.
void drain(server::HttpServer& http, Engine& engine, Doorbell& bell, std::chrono::seconds timeout) {
  log_info("Shutting down once the open requests are done, or in {} s", timeout.count());
  http.drain([&] { bell.ring(kNoSignal); });
  if (!bell.answer_within(timeout).empty()) return;
  log_warning("Aborting the requests that are left (--shutdown-timeout)");
  engine.abort_all();
  bell.answer_within(kAbortGrace);
}

[[noreturn]] void end_in_failure(const Engine& engine, Doorbell& bell) {
  bell.answer_within(kFailureGrace);
  const std::string message = "the engine failed: " + engine.failure().value_or("");
  if (!engine.is_stuck()) throw DeviceError("{}", message);
  // A driver's own clean-up may wait for the device too.
  log_line("ERROR", message);
  std::_Exit(1);
}

}  // namespace

void serve(EngineOptions engine_options, const ServerOptions& options) {
  std::signal(SIGPIPE, SIG_IGN);
  allow_many_connections();
  server::share_one_arena();
  // What can fail quickly comes before the model.
  const server::ModelSettings settings(engine_options, options);
  const server::ApiKeys keys(options.api_key);
  const server::Cors cors(options);
  const std::unique_ptr<server::TlsContext> tls = server::TlsContext::from(options);
  server::Listener listener =
      options.uds.empty() ? server::Listener(options.host, options.port) : server::Listener(options.uds);

  Doorbell bell;
  engine_options.max_num_queued_reqs = options.max_num_queued_reqs;
  Engine engine(engine_options);
  engine.on_failure([&] { bell.ring(kNoSignal); });
  const server::ServedModel model(engine, settings);
  const server::Api api(model, keys, cors, options.root_path);
  const server::HttpLimits limits = {.body_bytes = static_cast<size_t>(options.max_body_bytes),
                                     .stall_time = std::chrono::seconds(options.client_timeout)};
  server::HttpServer http(listener, tls.get(), api, limits, [&](int signal) { bell.ring(signal); });
  log_info("Serving {} at {}://{}", model.names().front(), tls ? "https" : "http", listener.address());

  if (await_end(bell, engine, !options.disable_log_stats) == SIGTERM) {
    drain(http, engine, bell, std::chrono::seconds(options.shutdown_timeout));
  }
  if (engine.failure()) end_in_failure(engine, bell);
  log_info("Shutting down");
}

}  // namespace octavo
