#pragma once

#include <string>

namespace octavo {

// Each field is the flag of the same name, which is that of `vllm chat`.
struct ChatOptions {
  std::string url = "http://127.0.0.1:8000/v1";
  std::string model_name;
  std::string api_key;
  std::string system_prompt;
  std::string quick;
};

// Talks with a running server: a message is a line of standard input, and only answers go to
// standard output. Throws Error if it cannot start, or if a message that was not typed failed.
void run_chat(const ChatOptions& options);

}  // namespace octavo
