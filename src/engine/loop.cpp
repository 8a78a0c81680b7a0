#include "engine/loop.h"

#include <algorithm>
#include <iterator>
#include <ranges>
#include <tuple>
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
           int step_timeout, Metrics& metrics)
    : metrics_(metrics),
      runner_(std::move(runner)),
      is_pipeline_(options.stages > 1),
      scheduler_(options),
      speculator_(std::move(speculator)),
      mask_makers_(mask_helpers()),
      patience_(step_timeout, runner_->surveys()),
      stats_{.pages = options.cache.pages, .speculation = speculator_ ? speculator_->stats() : SpeculationStats()},
      watchdog_([this](int seconds) {
        const std::string cause = format("the device is stuck: a step has taken over {} s (--step-timeout)", seconds);
        fail(cause);
        runner_->give_up(cause);
      }),
      thread_([this] { run(); }) {
  // The thread may be asleep, or stuck on a lost rank.
  runner_->watch([this](const std::string& cause) { fail(cause); });
}

Loop::~Loop() {
  std::ignore = close();
  thread_.join();
  runner_->watch(nullptr);
}

bool Loop::close() {
  std::unique_lock lock(mutex_);
  is_closing_ = true;
  has_news_.notify_one();
  has_answer_.wait(lock, [&] { return has_closed_ || is_stuck(); });
  return has_closed_;
}

bool Loop::add(std::vector<Arrival> arrivals, int most_waiting) {
  const std::lock_guard lock(mutex_);
  if (failure_) throw DeviceError("{}", *failure_);
  if (stats_.waiting >= most_waiting) return false;
  arrivals_.insert(arrivals_.end(), std::make_move_iterator(arrivals.begin()), std::make_move_iterator(arrivals.end()));
  stats_.waiting += static_cast<int>(arrivals.size());
  has_news_.notify_one();
  return true;
}

void Loop::abort(SequenceId id) {
  const std::lock_guard lock(mutex_);
  aborts_.push_back(id);
  has_news_.notify_one();
}

void Loop::abort_all() {
  const std::lock_guard lock(mutex_);
  aborts_all_ = true;
  has_news_.notify_one();
}

void Loop::pause(PauseMode mode) {
  bool drains = false;
  call({[&] {
    if (mode == PauseMode::kAbort) end_all();
    drains = mode == PauseMode::kWait && !is_still_;
    is_holding_ = true;
    is_still_ = !drains;
  }});
  if (drains) call({.work = [&] { is_still_ = true; }, .needs_idle = true});
}

void Loop::resume() {
  call({[&] {
    is_holding_ = is_still_ = false;
    for (auto& [id, arrival] : std::exchange(held_, {})) admit(std::move(arrival));
  }});
}

void Loop::between_steps(const std::function<void(Runner&)>& work) {
  call({[&] { work(*runner_); }});
}

void Loop::replace_models(const std::function<void(Runner&)>& work) {
  call({[&] {
    OCTAVO_CHECK(is_still_);
    scheduler_.forget_device();
    if (speculator_) speculator_->forget_device();
    work(*runner_);
  }});
}

void Loop::call(Task task) {
  std::unique_lock lock(mutex_);
  task_ = &task;
  has_news_.notify_one();
  has_answer_.wait(lock, [&] { return task.state == Task::kDone || (failure_ && task.state == Task::kWaiting); });
  task_ = nullptr;
  if (failure_) throw DeviceError("{}", *failure_);
  if (task.error) std::rethrow_exception(task.error);
}

bool Loop::is_due(const Task* task) const {
  return task != nullptr && task->state == Task::kWaiting && (!task->needs_idle || scheduler_.is_idle());
}

bool Loop::run_task() {
  std::unique_lock lock(mutex_);
  if (failure_ || !is_due(task_)) return !is_still_;
  if (!in_flight_.empty() || !std::exchange(has_seen_task_, false)) return false;
  Task& task = *task_;
  task.state = Task::kRunning;
  lock.unlock();
  try {
    task.work();
  } catch (const std::exception&) {
    task.error = std::current_exception();
  }
  if (speculator_) speculator_->restart_clock();
  publish_stats();
  lock.lock();
  task.state = Task::kDone;
  has_answer_.notify_all();
  return !is_still_;
}

void Loop::on_failure(std::function<void()> alert) {
  const std::lock_guard lock(mutex_);
  on_failure_ = std::move(alert);
  if (failure_ && on_failure_) on_failure_();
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
      if (run_task()) launch();
      publish_stats();
      if (!in_flight_.empty()) retire();
    }
  } catch (const std::exception& error) {
    fail(error.what());
  }
  const std::lock_guard lock(mutex_);
  has_closed_ = true;
  has_answer_.notify_all();
}

// Takes in arrivals and aborts, sleeping while there is no work. False once the loop should end.
bool Loop::receive() {
  std::unique_lock lock(mutex_);
  if (scheduler_.is_idle() || is_still_) {
    if (scheduler_.is_idle()) scheduler_.check_idle();
    has_news_.wait(lock, [&] {
      return is_closing_ || failure_ || !arrivals_.empty() || !aborts_.empty() || aborts_all_ || is_due(task_);
    });
    if (speculator_) speculator_->restart_clock();
  }
  if (is_closing_ || failure_) return false;
  const bool aborts_all = std::exchange(aborts_all_, false);
  has_seen_task_ = is_due(task_);
  std::vector<Arrival> arrivals = std::exchange(arrivals_, {});
  const std::vector<SequenceId> aborts = std::exchange(aborts_, {});
  for (Arrival& arrival : arrivals) mailboxes_.emplace(arrival.job.id, std::move(arrival.mailbox));
  lock.unlock();

  for (Arrival& arrival : arrivals) admit(std::move(arrival));
  for (const SequenceId id : aborts) forget(id);
  if (aborts_all) end_all();
  return true;
}

void Loop::admit(Arrival arrival) {
  const SequenceId id = arrival.job.id;
  if (is_holding_) return void(held_.emplace(id, std::move(arrival)));
  if (arrival.guide) guides_.emplace(id, std::move(*arrival.guide));
  scheduler_.add(std::move(arrival.job));
}

void Loop::end_all() {
  const auto ids = std::views::keys(mailboxes_);
  for (const SequenceId id : std::vector(ids.begin(), ids.end())) deliver({.id = id, .ending = Ending::kAbort});
}

void Loop::launch() {
  while (!owes_sample_ && std::ssize(in_flight_) < runner_->max_steps_in_flight()) {
    Guesses guesses;
    if (speculator_ && speculator_->wants_round(scheduler_)) {
      if (!in_flight_.empty()) break;  // Guesses follow from tokens that are known.
      guesses = speculator_->guess(scheduler_, [&](const std::vector<Step>& steps) {
        const auto leash = watchdog_.allow(patience_.for_steps(steps));
        return runner_->run_draft(steps);
      });
    }
    std::optional<Step> step = scheduler_.schedule(guesses);
    if (!step) break;
    metrics_.step_tokens.observe(static_cast<double>(step->tokens.size()));
    in_flight_.push_back(std::move(*step));
    ++steps_;
    with_patience([&] { runner_->forward(in_flight_.back()); });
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
  with_patience([&] { runner_->sample(in_flight_.back(), masks); });
}

void Loop::retire() {
  const int running = scheduler_.running_count();
  std::vector<Progress> reports = scheduler_.retire(with_patience([&] { return runner_->wait(in_flight_.front()); }));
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
  if (guide != guides_.end() && progress.ending != Ending::kAbort) {
    if (!guide->second.accept(progress.token.token)) progress.ending = Ending::kDeadEnd;
    if (guide->second.has_failed()) progress.ending = Ending::kAbort;
  }
  const bool is_last = progress.ending != Ending::kNone;
  mailbox->second->put(std::move(progress));
  if (is_last) forget(id);
}

void Loop::forget(SequenceId id) {
  scheduler_.abort(id);
  held_.erase(id);
  guides_.erase(id);
  if (speculator_) speculator_->forget(id);
  const std::lock_guard lock(mutex_);
  mailboxes_.erase(id);
}

void Loop::publish_stats() {
  const std::lock_guard lock(mutex_);
  stats_ = {
      .running = scheduler_.running_count(),
      .waiting = scheduler_.waiting_count() + static_cast<int>(arrivals_.size() + held_.size()),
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
  has_answer_.notify_all();
  if (failure_) return;
  failure_ = cause;
  has_news_.notify_one();
  if (on_failure_) on_failure_();
  const std::vector<Arrival> arrivals = std::exchange(arrivals_, {});
  const auto mailboxes = mailboxes_;
  lock.unlock();
  for (const Arrival& arrival : arrivals) arrival.mailbox->fail(cause);
  for (const auto& [id, mailbox] : mailboxes) mailbox->fail(cause);
}

}  // namespace octavo
