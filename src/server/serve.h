#pragma once

#include <string>
#include <vector>

#include "engine/options.h"
#include "media/options.h"

namespace octavo {

// Each field is the flag of the same name.
struct ServerOptions {
  std::string host = "127.0.0.1";
  int port = 8000;
  std::string uds;
  std::string root_path;
  std::vector<std::string> api_key;
  std::string ssl_certfile;
  std::string ssl_keyfile;
  std::string ssl_ca_certs;
  int ssl_cert_reqs = 0;
  std::string allowed_origins = R"(["*"])";
  std::string allowed_methods = R"(["*"])";
  std::string allowed_headers = R"(["*"])";
  bool allow_credentials = false;
  int max_body_bytes = 32 << 20;
  int max_num_queued_reqs = 4096;
  int client_timeout = 300;
  int shutdown_timeout = 25;
  bool disable_log_stats = false;
  std::vector<std::string> served_model_name;
  std::string chat_template;
  std::string default_chat_template_kwargs = "{}";
  bool trust_request_chat_template = false;
  std::string tool_call_parser = "auto";
  std::string reasoning_parser = "auto";
  bool enable_auto_tool_choice = false;  // Means nothing: it is always on.
  std::vector<std::string> lora_modules;
  MediaOptions media;
};

// Loads the model and serves it until SIGINT or SIGTERM. Throws Error if it cannot start, or if the
// engine fails.
void serve(EngineOptions engine_options, const ServerOptions& options);

}  // namespace octavo
