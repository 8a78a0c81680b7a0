#pragma once

#include <chrono>
#include <functional>
#include <string>

#include "base/json_fwd.h"
#include "net/http.h"

namespace octavo {

// A server with OpenAI's API. Any thread may use it. Throws Error, with the server's message if it
// refuses.
class OpenAiClient {
 public:
  using Clock = std::chrono::steady_clock;
  using Receive = std::function<void(const Json& chunk, Clock::time_point arrival)>;

  // `base_url` may end in /v1. An empty key stands for OPENAI_API_KEY. `timeout` is of silence.
  OpenAiClient(std::string base_url, const std::string& api_key, std::chrono::seconds timeout);

  // Of a path such as "/v1/models". Throws InvalidArgument.
  Url url_of(const std::string& path) const;
  // `flag` is how the user could name a model, should the server list none.
  std::string first_model(std::string_view flag) const;
  // Posts a request for server-sent events, and returns whether they ended with [DONE].
  bool stream(const Url& url, const std::string& body, const Receive& receive, Hangup* hangup = nullptr) const;

 private:
  std::string base_url_;
  HttpExchange::Headers headers_;
  std::chrono::seconds timeout_;
};

}  // namespace octavo
