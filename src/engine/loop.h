#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

#include "base/team.h"
#include "engine/guide.h"
#include "engine/mailbox.h"
#include "engine/metrics.h"
#include "engine/patience.h"
#include "engine/pause_mode.h"
#include "engine/speculator.h"
#include "engine/stats.h"
#include "engine/watchdog.h"
#include "schedule/scheduler.h"
#include "worker/runner.h"

namespace octavo {

struct Arrival {
  Job job;
  std::shared_ptr<Mailbox> mailbox;
  std::optional<Guide> guide;
};

// The engine's thread, sole owner of the scheduler and the runner. Any thread may call the methods.
class Loop {
 public:
  Loop(std::unique_ptr<Runner> runner, const SchedulerOptions& options, std::optional<Speculator> speculator,
       int step_timeout, Metrics& metrics);
  ~Loop();

  // Ends the thread; or returns false if that `is_stuck`, and then the loop may not be destroyed.
  [[nodiscard]] bool close();

  // False, and nothing is added, if so many sequences wait already. Throws DeviceError if the loop has failed.
  [[nodiscard]] bool add(std::vector<Arrival> arrivals, int most_waiting);
  void abort(SequenceId id);
  // Unlike `abort`, it tells each one's mailbox.
  void abort_all();

  // These wait for the thread, and are for one caller at a time. They throw DeviceError if the loop has failed.
  // What arrives during a pause waits for its end. In a pause, only kAbort does anything more.
  void pause(PauseMode mode);
  void resume();
  // Runs `work` with no step in flight, and throws what that does.
  void between_steps(const std::function<void(Runner&)>& work);
  // The same in a pause, for work after which the device has lost its cache.
  void replace_models(const std::function<void(Runner&)>& work);

  EngineStats stats() const;
  std::optional<std::string> failure() const;
  // It is called when the loop fails, on any thread, or at once if it has. It must not use the loop.
  void on_failure(std::function<void()> alert);
  // Whether it has failed in a call of the runner that has still not returned.
  bool is_stuck() const { return watchdog_.is_overdue(); }

 private:
  // What a caller has the thread do, with no step in flight.
  struct Task {
    std::function<void()> work;
    bool needs_idle = false;  // Or else no step is launched before it.
    enum { kWaiting, kRunning, kDone } state = kWaiting;
    std::exception_ptr error;
  };

  void call(Task task);
  bool is_due(const Task* task) const;
  // Returns whether steps may be launched.
  bool run_task();

  // For a call of the runner, which may have to wait for all the steps in flight.
  auto with_patience(const auto& work) {
    const auto leash = watchdog_.allow(patience_.for_steps(in_flight_));
    return work();
  }

  void run();
  bool receive();
  void admit(Arrival arrival);
  void end_all();
  void launch();
  void sample_if_ready();
  void retire();
  void deliver(Progress progress);
  void forget(SequenceId id);
  void publish_stats();
  void fail(const std::string& cause);

  Metrics& metrics_;

  // The thread's own.
  std::unique_ptr<Runner> runner_;
  bool is_pipeline_;
  Scheduler scheduler_;
  std::optional<Speculator> speculator_;
  std::deque<Step> in_flight_;
  bool owes_sample_ = false;  // For the last step in flight.
  std::unordered_map<SequenceId, Guide> guides_;
  Team mask_makers_;
  uint64_t steps_ = 0;
  bool has_seen_task_ = false;  // And so all that arrived before it.
  bool is_holding_ = false;     // Arrivals.
  bool is_still_ = false;
  std::map<SequenceId, Arrival> held_;
  Patience patience_;

  // Shared, under the mutex.
  mutable std::mutex mutex_;
  std::condition_variable has_news_;
  std::vector<Arrival> arrivals_;
  std::vector<SequenceId> aborts_;
  Task* task_ = nullptr;
  std::condition_variable has_answer_;  // For whoever waits for the thread.
  bool aborts_all_ = false;
  bool is_closing_ = false;
  bool has_closed_ = false;
  EngineStats stats_;
  std::optional<std::string> failure_;
  std::function<void()> on_failure_;
  // Only the thread changes it, and so may read it without the mutex.
  std::unordered_map<SequenceId, std::shared_ptr<Mailbox>> mailboxes_;

  Watchdog watchdog_;
  std::thread thread_;
};

}  // namespace octavo
