#include "server/serve.h"

#include <csignal>

#include "base/error.h"
#include "base/log.h"
#include "net/system.h"
#include "server/api.h"
#include "server/http_server.h"

namespace octavo {
namespace {

constexpr std::chrono::milliseconds kEngineCheckInterval{200};
// For clients to get their errors, and for a probe to see /health fail.
constexpr std::chrono::seconds kFailureGrace{2};

}  // namespace

void serve(const EngineOptions& engine_options, const ServerOptions& options) {
  std::signal(SIGPIPE, SIG_IGN);
  allow_many_connections();
  // What can fail quickly comes before the model.
  const server::ModelSettings settings(engine_options, options);
  const server::ApiKeys keys(options.api_key);
  const server::Cors cors(options);
  const std::unique_ptr<server::TlsContext> tls = server::TlsContext::from(options);
  server::Listener listener =
      options.uds.empty() ? server::Listener(options.host, options.port) : server::Listener(options.uds);

  Engine engine(engine_options);
  const server::ServedModel model(engine, settings);
  const server::Api api(model, keys, cors, options.root_path);
  server::HttpServer http(listener, tls.get(), api, {});
  log_info("Serving {} at {}://{}", model.names().front(), tls ? "https" : "http", listener.address());

  bool signalled = false;
  while (!signalled && !engine.failure()) signalled = http.wait_for_signal(kEngineCheckInterval);
  if (const std::optional<std::string> failure = engine.failure()) {
    http.wait_for_signal(kFailureGrace);
    throw DeviceError("the engine failed: {}", *failure);
  }
  log_info("Shutting down");
}

}  // namespace octavo
