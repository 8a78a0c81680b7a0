#include "engine/loop.h"

#include <algorithm>
#include <iterator>
#include <ranges>
#include <utility>

#include "base/error.h"

namespace octavo {
namespace {

int mask_helpers() {
  constexpr unsigned kMost = 7;
  return static_cast<int>(std::min(std::thread::hardware_concurrency() / 2, kMost));
}

std::vector<std::string> names_in(const Scheduler::Census& census) {
  const auto names = std::views::keys(census);
  return {names.begin(), names.end()};
}

}  // namespace

Loop::Loop(std::unique_ptr<Runner> runner, const SchedulerOptions& options, std::optional<Speculator> speculator,
           Metrics& metrics)
    : metrics_(metrics),
      runner_(std::move(runner)),
      is_pipeline_(options.stages > 1),
      scheduler_(options),
      speculator_(std::move(speculator)),
      mask_makers_(mask_helpers()),
      stats_{.pages = options.cache.pages, .speculation = speculator_ ? speculator_->stats() : SpeculationStats()},
      thread_([this] { run(); }) {
  // The thread may be asleep, or stuck on a lost rank.
  runner_->watch([this](const std::string& cause) { fail(cause); });
}

Loop::~Loop() {
  runner_->watch(nullptr);
  {
    const std::lock_guard lock(mutex_);
    is_closing_ = true;
  }
  has_news_.notify_one();
  thread_.join();
}

void Loop::add(std::vector<Arrival> arrivals) {
  const std::lock_guard lock(mutex_);
  if (failure_) throw DeviceError("{}", *failure_);
  arrivals_.insert(arrivals_.end(), std::make_move_iterator(arrivals.begin()), std::make_move_iterator(arrivals.end()));
  stats_.waiting += static_cast<int>(arrivals.size());
  has_news_.notify_one();
}

void Loop::abort(SequenceId id) {
  const std::lock_guard lock(mutex_);
  aborts_.push_back(id);
  has_news_.notify_one();
}

EngineStats Loop::stats() const {
  const std::lock_guard lock(mutex_);
  return stats_;
}

std::optional<std::string> Loop::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

// The next step is queued on the device before this waits for the one that is running, so the
// device never waits for the host.
void Loop::run() {
  try {
    while (receive()) {
      launch();
      publish_stats();
      if (!in_flight_.empty()) retire();
    }
  } catch (const std::exception& error) {
    fail(error.what());
  }
}

// Takes in arrivals and aborts, sleeping while there is no work. False once the loop should end.
bool Loop::receive() {
  std::unique_lock lock(mutex_);
  if (scheduler_.is_idle()) {
    scheduler_.check_idle();
    has_news_.wait(lock, [&] { return is_closing_ || failure_ || !arrivals_.empty() || !aborts_.empty(); });
    if (speculator_) speculator_->restart_clock();
  }
  if (is_closing_ || failure_) return false;
  std::vector<Arrival> arrivals = std::exchange(arrivals_, {});
  const std::vector<SequenceId> aborts = std::exchange(aborts_, {});
  for (Arrival& arrival : arrivals) mailboxes_.emplace(arrival.job.id, std::move(arrival.mailbox));
  lock.unlock();

  for (Arrival& arrival : arrivals) {
    if (arrival.guide) guides_.emplace(arrival.job.id, std::move(*arrival.guide));
    scheduler_.add(std::move(arrival.job));
  }
  for (const SequenceId id : aborts) forget(id);
  return true;
}

void Loop::launch() {
  while (!owes_sample_ && std::ssize(in_flight_) < runner_->max_steps_in_flight()) {
    Guesses guesses;
    if (speculator_ && speculator_->wants_round(scheduler_)) {
      if (!in_flight_.empty()) break;  // Guesses follow from tokens that are known.
      guesses = speculator_->guess(scheduler_, *runner_);
    }
    std::optional<Step> step = scheduler_.schedule(guesses);
    if (!step) break;
    runner_->forward(*step);
    metrics_.step_tokens.observe(static_cast<double>(step->tokens.size()));
    in_flight_.push_back(std::move(*step));
    ++steps_;
    sample_if_ready();
  }
  OCTAVO_CHECK(!in_flight_.empty() || scheduler_.is_idle());
}

// A mask depends on the token before it. So a step with guided draws samples only once the step
// before it is done, and the masks are made while the device runs its forward pass. In a pipeline,
// a sequence is not in a step until its last token is known.
void Loop::sample_if_ready() {
  std::vector<std::pair<Guide*, Draw>> guided;
  for (Draw& draw : guides_.empty() ? std::vector<Draw>{} : scheduler_.last_draws()) {
    if (const auto found = guides_.find(draw.id); found != guides_.end())
      guided.emplace_back(&found->second, std::move(draw));
  }
  owes_sample_ = !guided.empty() && in_flight_.size() > 1 && !is_pipeline_;
  if (owes_sample_) return;

  std::vector<const uint32_t*> masks(guided.empty() ? 0 : in_flight_.back().queries.size());
  mask_makers_.for_each(guided.size(),
                        [&](size_t index) { guided[index].first->prepare_masks(guided[index].second.guesses); });
  for (const auto& [guide, draw] : guided) {
    for (size_t index = 0; index <= draw.guesses.size(); ++index) masks[draw.row + index] = guide->mask(index);
  }
  runner_->sample(in_flight_.back(), masks);
}

void Loop::retire() {
  const int running = scheduler_.running_count();
  std::vector<Progress> reports = scheduler_.retire(runner_->wait(in_flight_.front()));
  if (speculator_) speculator_->note(in_flight_.front(), reports, running);
  in_flight_.pop_front();
  publish_stats();
  for (Progress& progress : reports) deliver(std::move(progress));
  if (owes_sample_) sample_if_ready();
}

void Loop::deliver(Progress progress) {
  const SequenceId id = progress.id;
  const auto mailbox = mailboxes_.find(id);
  if (mailbox == mailboxes_.end()) return;  // An earlier token of the step met a dead end.
  const auto guide = guides_.find(id);
  if (guide != guides_.end() && !guide->second.accept(progress.token.token)) progress.ending = Ending::kDeadEnd;
  const bool is_last = progress.ending != Ending::kNone;
  mailbox->second->put(std::move(progress));
  if (is_last) forget(id);
}

void Loop::forget(SequenceId id) {
  scheduler_.abort(id);
  guides_.erase(id);
  if (speculator_) speculator_->forget(id);
  const std::lock_guard lock(mutex_);
  mailboxes_.erase(id);
}

void Loop::publish_stats() {
  const std::lock_guard lock(mutex_);
  stats_ = {
      .running = scheduler_.running_count(),
      .waiting = scheduler_.waiting_count() + static_cast<int>(arrivals_.size()),
      .pages_in_use = scheduler_.pages().size() - scheduler_.pages().free_count(),
      .pages = scheduler_.pages().size(),
      .steps = steps_,
      .preemptions = scheduler_.preemptions(),
      .pages_saved = scheduler_.host_traffic().saved,
      .pages_loaded = scheduler_.host_traffic().loaded,
      .sparse_kept_keys = runner_->sparse_tally().kept_keys,
      .sparse_causal_keys = runner_->sparse_tally().causal_keys,
      .tiles_used = scheduler_.tile_traffic().used,
      .tiles_encoded = scheduler_.tile_traffic().encoded,
      .running_adapters = names_in(scheduler_.running_adapters()),
      .waiting_adapters = names_in(scheduler_.waiting_adapters()),
      .speculation = speculator_ ? speculator_->stats() : SpeculationStats(),
  };
}

// For any thread. The first cause stands.
void Loop::fail(const std::string& cause) {
  std::unique_lock lock(mutex_);
  if (failure_) return;
  failure_ = cause;
  has_news_.notify_one();
  const std::vector<Arrival> arrivals = std::exchange(arrivals_, {});
  const auto mailboxes = mailboxes_;
  lock.unlock();
  for (const Arrival& arrival : arrivals) arrival.mailbox->fail(cause);
  for (const auto& [id, mailbox] : mailboxes) mailbox->fail(cause);
}

}  // namespace octavo
