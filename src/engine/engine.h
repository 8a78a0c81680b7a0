#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/generation.h"
#include "engine/metrics.h"
#include "engine/model_info.h"
#include "engine/options.h"
#include "engine/request.h"
#include "engine/stats.h"

namespace octavo {

// A loaded model and the thread that runs it. Every method may be called from any thread.
class Engine {
 public:
  // Throws InvalidArgument, LoadError or DeviceError.
  explicit Engine(const EngineOptions& options);
  ~Engine();
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  const EngineOptions& options() const;
  const ModelInfo& info() const;
  // Null with skip_tokenizer_init.
  const Tokenizer* tokenizer() const;

  // Starts all of the requests, in one step if they fit; or none, throwing InvalidArgument, or
  // DeviceError if the engine has failed.
  //
  // `on_ready(i)` is called when something arrives for request i and all before it had been
  // polled. It runs on the engine's thread, perhaps before `submit` returns, so it must only wake
  // the caller. It is never called once that Generation is destroyed.
  std::vector<Generation> submit(std::vector<Request> requests, const std::function<void(size_t)>& on_ready = {});

  // From a folder or a Hub id, as PEFT saves it. Throws InvalidArgument without enable_lora, or else LoadError.
  std::shared_ptr<const Adapter> read_adapter(std::string name, const std::string& source) const;

  // Later requests find nothing that earlier ones cached. Those that are running go on unharmed.
  void reset_prefix_cache();

  EngineStats stats() const;
  const Metrics& metrics() const;
  // Why the engine has stopped, if it has.
  std::optional<std::string> failure() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace octavo
