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

class Controls;

// A loaded model and the thread that runs it. Every method may be called from any thread.
class Engine {
 public:
  // Throws InvalidArgument, LoadError or DeviceError.
  explicit Engine(const EngineOptions& options);
  // An engine that `is_stuck` is left behind, with all that it holds.
  ~Engine();
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  const EngineOptions& options() const;
  const ModelInfo& info() const;
  // Null with skip_tokenizer_init.
  const Tokenizer* tokenizer() const;

  // Starts all of the requests, in one step if they fit; or none, throwing InvalidArgument, what
  // `check_open` does, or DeviceError if the engine has failed.
  //
  // `on_ready(i)` is called when something arrives for request i and all before it had been
  // polled. It runs on the engine's thread, perhaps before `submit` returns, so it must only wake
  // the caller. It is never called once that Generation is destroyed.
  std::vector<Generation> submit(std::vector<Request> requests, const std::function<void(size_t)>& on_ready = {});

  // Throws Overloaded if the queue is full, or Unavailable if the engine is asleep.
  void check_open() const;
  // Does what may take long in submitting it, so that `submit` will be quick. Throws as that does.
  void prepare(const Request& request) const;

  // From a folder or a Hub id, as PEFT saves it. Throws InvalidArgument without enable_lora, or else LoadError.
  std::shared_ptr<const Adapter> read_adapter(std::string name, const std::string& source) const;

  // Later requests find nothing that earlier ones cached. Those that are running go on unharmed.
  void reset_prefix_cache();

  // Every request that has been submitted will soon end, with FinishReason::kAbort.
  void abort_all();
  Controls& controls();

  EngineStats stats() const;
  const Metrics& metrics() const;
  // Why the engine has stopped, if it has.
  std::optional<std::string> failure() const;
  // See Loop.
  void on_failure(std::function<void()> alert);
  bool is_stuck() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace octavo
