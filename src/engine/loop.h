#pragma once

#include <condition_variable>
#include <deque>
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
#include "engine/speculator.h"
#include "engine/stats.h"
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
       Metrics& metrics);
  ~Loop();

  // Throws DeviceError if the loop has failed.
  void add(std::vector<Arrival> arrivals);
  void abort(SequenceId id);

  EngineStats stats() const;
  std::optional<std::string> failure() const;

 private:
  void run();
  bool receive();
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

  // Shared, under the mutex.
  mutable std::mutex mutex_;
  std::condition_variable has_news_;
  std::vector<Arrival> arrivals_;
  std::vector<SequenceId> aborts_;
  bool is_closing_ = false;
  EngineStats stats_;
  std::optional<std::string> failure_;
  // Only the thread changes it, and so may read it without the mutex.
  std::unordered_map<SequenceId, std::shared_ptr<Mailbox>> mailboxes_;

  std::thread thread_;
};

}  // namespace octavo
