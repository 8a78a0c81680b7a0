// The rest of the table of options: the flags of vLLM's that Octavo has no setting for.

#include <algorithm>

#include "options/tables.h"

namespace octavo {
namespace {

using enum Arity;

class Table {
 public:
  // For flags that cannot change a reply.
  void ignore(Arity arity, const char* reason, std::initializer_list<const char*> names) {
    for (const char* name : names) options_.push_back({name, Ignored{arity}, reason});
  }

  // For those that can, unless they have one of the `neutral` values.
  void refuse(Arity arity, const std::vector<std::string>& neutral, std::initializer_list<const char*> names) {
    for (const char* name : names) options_.push_back({name, Unsupported{arity, neutral}});
  }

  std::vector<Option> options() && { return std::move(options_); }

 private:
  std::vector<Option> options_;
};

void add_ignored(Table& table) {
  constexpr const char* kTuning = "it tunes a part of vLLM that Octavo does not have";
  table.ignore(
      kSwitch, kTuning,
      {"enforce-eager", "disable-custom-all-reduce", "disable-cascade-attn", "disable-async-output-proc",
       "disable-frontend-multiprocessing", "disable-fastapi-docs", "use-v2-block-manager", "enable-expert-parallel"});
  table.ignore(kOne, kTuning,
               {"compilation-config", "optimization-level", "performance-mode", "attention-backend",
                "max-seq-len-to-capture", "num-scheduler-steps", "distributed-executor-backend",
                "max-parallel-loading-workers", "api-server-count", "prefix-caching-hash-algo", "mamba-cache-mode",
                "kv-offloading-backend", "guided-decoding-backend", "stream-interval"});
  table.ignore(kMany, kTuning, {"cudagraph-capture-sizes"});
  table.ignore(kSwitch, "Octavo always does this",
               {"enable-chunked-prefill", "async-scheduling", "enable-prompt-tokens-details",
                "enable-server-load-tracking", "enable-sleep-mode"});
  table.ignore(kSwitch, "Octavo never runs a checkpoint's code", {"trust-remote-code"});
  table.ignore(kOne, "a request's draws depend only on its own seed", {"seed"});

  constexpr const char* kLogging = "Octavo logs no requests";
  table.ignore(kSwitch, kLogging, {"enable-log-requests", "disable-log-requests", "disable-uvicorn-access-log"});
  table.ignore(kSwitch, "only a server logs statistics", {"disable-log-stats"});
  table.ignore(kOne, kLogging, {"uvicorn-log-level", "max-log-len"});

  constexpr const char* kImages = "Octavo works out an image's tokens from the model's own files";
  table.ignore(kOne, kImages,
               {"image-input-type", "image-token-id", "image-input-shape", "image-feature-size", "image-processor",
                "image-processor-revision"});
  table.ignore(kSwitch, kImages, {"disable-image-processor"});
  table.ignore(kOne, kTuning, {"mm-processor-cache-type", "mm-encoder-tp-mode", "lora-extra-vocab-size"});
  table.ignore(kSwitch, kTuning, {"skip-mm-profiling", "disable-mm-preprocessor-cache", "fully-sharded-loras"});
  table.ignore(kOne, "every adapter stays in the host's memory", {"max-cpu-loras"});
}

void add_unsupported(Table& table) {
  table.refuse(kOne, {"1"}, {"data-parallel-size"});
  table.refuse(kOne, {"0"}, {"cpu-offload-gb"});
  table.refuse(kOne, {"auto"}, {"chat-template-content-format", "lora-dtype"});
  table.refuse(kOne, {"{}"}, {"media-io-kwargs"});
  table.refuse(kOne, {"auto", "hf"}, {"tokenizer-mode", "config-format"});
  table.refuse(kOne, {"auto", "generate"}, {"runner", "task"});
  table.refuse(kOne, {"auto", "none"}, {"convert"});
  table.refuse(kOne, {"raw_logprobs"}, {"logprobs-mode"});
  table.refuse(kOne, {"assistant"}, {"response-role"});
  table.refuse(
      kOne, {},
      {"pooler-config", "kv-transfer-config", "kv-events-config", "otlp-traces-endpoint", "middleware", "ssl-ciphers"});
  table.refuse(kMany, {}, {"logits-processors"});
  table.refuse(kSwitch, {"false"},
               {"enable-prompt-embeds", "enable-force-include-usage", "enable-request-id-headers", "enable-ssl-refresh",
                "return-tokens-as-token-ids", "grpc", "enable-mm-embeds", "interleave-mm-strings"});
}

}  // namespace

std::vector<Option> with_vllm_options(std::vector<Option> options) {
  Table table;
  add_ignored(table);
  add_unsupported(table);
  for (Option& other : std::move(table).options()) {
    if (std::ranges::find(options, other.name, &Option::name) == options.end()) options.push_back(std::move(other));
  }
  return options;
}

}  // namespace octavo
