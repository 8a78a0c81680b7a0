#include "engine/engine.h"

#include <atomic>
#include <tuple>
#include <utility>

#include "base/arithmetic.h"
#include "base/error.h"
#include "checkpoint/hub/hub.h"
#include "engine/controls.h"
#include "engine/filters.h"
#include "engine/generation_state.h"
#include "engine/jobs.h"
#include "engine/loading.h"
#include "engine/loop.h"
#include "engine/validation.h"

namespace octavo {
namespace {

// One step may fill every bank, and goes to each rank as one message.
void check_size_for_mpi(const Adapter& adapter, int banks) {
  constexpr uint64_t kMostBytes = 3 * kGiB / 2;
  uint64_t bytes = 0;
  for (const Adapter::Factors& factors : adapter.factors) bytes += factors.down.size() + factors.up.size();
  if (bytes * banks <= kMostBytes) return;
  throw LoadError("the adapter takes {} and --max-loras is {}, but under MPI their product may be {} at most",
                  format_bytes(bytes), banks, format_bytes(kMostBytes));
}

}  // namespace

struct Engine::State {
  State(EngineOptions given, LoadedModel model)
      : options(std::move(given)),
        info(std::move(model.info)),
        tokenizer(std::move(model.tokenizer)),
        compiler(tokenizer ? std::make_unique<grammar::Compiler>(*tokenizer, info.vocab_size,
                                                                 read_fixed_spacing(options.structured_outputs_config))
                           : nullptr),
        has_host_pages(model.scheduling.cache.host_pages > 0),
        ranks(model.runner->surveys()),
        metrics(info.max_model_len),
        loop(std::move(model.runner), model.scheduling, std::move(model.speculator), options.step_timeout, metrics),
        controls(loop, ranks, model.scheduling.cache) {}

  void check(const Request& request) const {
    check_request(request, info);
    if (!tokenizer && !request.params.stop.empty()) {
      throw InvalidArgument("stop", "stop strings need a tokenizer, which --skip-tokenizer-init leaves out");
    }
    if (request.adapter) require_lora();
    if (request.priority != 0 && options.scheduling_policy != "priority") {
      throw InvalidArgument("priority", "priority is {}, which needs --scheduling-policy priority", request.priority);
    }
  }

  [[noreturn]] void refuse_for_queue() {
    ++metrics.refused;
    throw Overloaded("the queue is full: {} sequences may wait (--max-num-queued-reqs)", options.max_num_queued_reqs);
  }

  void require_lora() const {
    if (!options.enable_lora) throw InvalidArgument("lora_request", "adapters need --enable-lora");
  }

  CachePolicy cache_policy() const {
    return {.shares_prefixes = options.enable_prefix_caching, .has_host_pages = has_host_pages, .resets = cache_resets};
  }

  const EngineOptions options;
  const ModelInfo info;
  const std::optional<Tokenizer> tokenizer;
  const std::unique_ptr<grammar::Compiler> compiler;  // Null without a tokenizer.
  const bool has_host_pages;
  const std::vector<Survey> ranks;
  std::atomic<SequenceId> next_id = 0;
  std::atomic<uint64_t> cache_resets = 0;
  Metrics metrics;
  Loop loop;
  Controls controls;
};

Engine::Engine(const EngineOptions& options) : state_(std::make_unique<State>(options, load_model(options))) {}

Engine::~Engine() {
  if (!state_->loop.close()) std::ignore = state_.release();
}

const EngineOptions& Engine::options() const { return state_->options; }

const ModelInfo& Engine::info() const { return state_->info; }

const Tokenizer* Engine::tokenizer() const { return state_->tokenizer ? &*state_->tokenizer : nullptr; }

std::vector<Generation> Engine::submit(std::vector<Request> requests, const std::function<void(size_t)>& on_ready) {
  check_open();
  for (const Request& request : requests) state_->check(request);
  check_total_size(requests);
  std::vector<std::vector<FilterMaker>> filters;
  filters.reserve(requests.size());
  for (const Request& request : requests) {
    filters.push_back(make_filters(request, info(), tokenizer(), state_->compiler.get()));
  }

  std::vector<Generation> generations;
  std::vector<Arrival> arrivals;
  for (Request& request : requests) {
    std::function<void()> notify;
    if (on_ready) notify = [on_ready, index = generations.size()] { on_ready(index); };
    auto mailbox = std::make_shared<Mailbox>(std::move(notify));
    const SequenceId first_id = state_->next_id.fetch_add(request.params.n);
    const std::vector<FilterMaker>& makers = filters[generations.size()];
    for (Job& job : make_jobs(request, info(), first_id, state_->cache_policy(), !makers.empty())) {
      Arrival& arrival = arrivals.emplace_back(std::move(job), mailbox);
      if (!makers.empty()) arrival.guide.emplace(makers, info().vocab_size);
    }
    Meter meter(state_->metrics, request, info().max_model_len, options().enable_prefix_caching);
    generations.emplace_back(std::make_unique<Generation::State>(std::move(request), tokenizer(), state_->loop,
                                                                 first_id, std::move(mailbox), std::move(meter)));
  }
  if (!state_->loop.add(std::move(arrivals), options().max_num_queued_reqs)) state_->refuse_for_queue();
  return generations;
}

void Engine::check_open() const {
  if (state_->controls.is_sleeping()) throw Unavailable("the engine is asleep, until wake_up");
  if (stats().waiting >= options().max_num_queued_reqs) state_->refuse_for_queue();
}

void Engine::prepare(const Request& request) const {
  state_->check(request);
  make_filters(request, info(), tokenizer(), state_->compiler.get());
}

std::shared_ptr<const Adapter> Engine::read_adapter(std::string name, const std::string& source) const {
  state_->require_lora();
  const EngineOptions& given = options();
  const auto folder = locate_adapter({.model = source, .cache = given.download_dir, .token = given.hf_token});
  auto adapter = std::make_shared<Adapter>(octavo::read_adapter(
      folder, state_->ranks.front().adaptable, parse_dtype(info().dtype).value(), given.max_lora_rank));
  adapter->name = std::move(name);
  if (given.launched_ranks) check_size_for_mpi(*adapter, given.max_loras);
  return adapter;
}

void Engine::reset_prefix_cache() { ++state_->cache_resets; }

void Engine::abort_all() { state_->loop.abort_all(); }

Controls& Engine::controls() { return state_->controls; }

EngineStats Engine::stats() const { return state_->loop.stats(); }

const Metrics& Engine::metrics() const { return state_->metrics; }

std::optional<std::string> Engine::failure() const { return state_->loop.failure(); }

void Engine::on_failure(std::function<void()> alert) { state_->loop.on_failure(std::move(alert)); }

bool Engine::is_stuck() const { return state_->loop.is_stuck(); }

}  // namespace octavo
