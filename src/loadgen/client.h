#pragma once

#include <string>
#include <vector>

#include "loadgen/options.h"
#include "loadgen/workload.h"
#include "net/openai_client.h"

namespace octavo::loadgen {

// How one request went. Times are in seconds since it was sent.
struct Outcome {
  std::string error;             // Empty if it succeeded.
  std::vector<double> arrivals;  // Of each chunk that carried output.
  int input_tokens = 0;
  int cached_tokens = 0;
  int output_tokens = 0;
};

// Streams completions from a server with OpenAI's API, using OPENAI_API_KEY if it is set.
class Client {
 public:
  // Asks the server for its model's name if the options give none. Throws Error.
  explicit Client(const LoadOptions& options);

  const std::string& model() const { return model_; }
  // From any thread. It blocks until the reply ends.
  Outcome send(const Prompt& prompt) const;

 private:
  std::string body_of(const Prompt& prompt) const;

  LoadOptions options_;
  bool is_chat_;
  OpenAiClient server_;
  Url url_;
  std::string model_;
};

}  // namespace octavo::loadgen
