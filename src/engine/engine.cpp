#include "engine/engine.h"

#include <atomic>
#include <utility>

#include "base/error.h"
#include "engine/generation_state.h"
#include "engine/jobs.h"
#include "engine/loading.h"
#include "engine/loop.h"
#include "engine/validation.h"

namespace octavo {

struct Engine::State {
  State(EngineOptions given, LoadedModel model)
      : options(std::move(given)),
        info(std::move(model.info)),
        tokenizer(std::move(model.tokenizer)),
        loop(std::move(model.worker), model.scheduling) {}

  void check(const Request& request) const {
    check_request(request, info);
    if (!tokenizer && !request.params.stop.empty()) {
      throw InvalidArgument("stop", "stop strings need a tokenizer, which --skip-tokenizer-init leaves out");
    }
    if (request.priority != 0 && options.scheduling_policy != "priority") {
      throw InvalidArgument("priority", "priority is {}, which needs --scheduling-policy priority", request.priority);
    }
  }

  const EngineOptions options;
  const ModelInfo info;
  const std::optional<Tokenizer> tokenizer;
  std::atomic<SequenceId> next_id = 0;
  Loop loop;
};

Engine::Engine(const EngineOptions& options) : state_(std::make_unique<State>(options, load_model(options))) {}

Engine::~Engine() = default;

const ModelInfo& Engine::info() const { return state_->info; }

const Tokenizer* Engine::tokenizer() const { return state_->tokenizer ? &*state_->tokenizer : nullptr; }

std::vector<Generation> Engine::submit(std::vector<Request> requests, const std::function<void(size_t)>& on_ready) {
  for (const Request& request : requests) state_->check(request);
  check_total_size(requests);

  std::vector<Generation> generations;
  std::vector<Arrival> arrivals;
  for (Request& request : requests) {
    std::function<void()> notify;
    if (on_ready) notify = [on_ready, index = generations.size()] { on_ready(index); };
    auto mailbox = std::make_shared<Mailbox>(std::move(notify));
    const SequenceId first_id = state_->next_id.fetch_add(request.params.n);
    for (Job& job : make_jobs(request, info(), first_id, state_->options.enable_prefix_caching)) {
      arrivals.push_back({std::move(job), mailbox});
    }
    generations.emplace_back(std::make_unique<Generation::State>(std::move(request), tokenizer(), state_->loop,
                                                                 first_id, std::move(mailbox)));
  }
  state_->loop.add(std::move(arrivals));
  return generations;
}

EngineStats Engine::stats() const { return state_->loop.stats(); }

std::optional<std::string> Engine::failure() const { return state_->loop.failure(); }

}  // namespace octavo
