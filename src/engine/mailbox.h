#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "schedule/job.h"

namespace octavo {

// Carries one request's tokens from the engine's thread to the caller's. The engine never waits
// for the caller, and max_tokens bounds what can pile up.
class Mailbox {
 public:
  // `on_ready`, if any, is called whenever the mailbox stops being empty.
  explicit Mailbox(std::function<void()> on_ready) : on_ready_(std::move(on_ready)) {}

  void put(Progress progress);
  void fail(const std::string& cause);

  // All that has arrived. Throws DeviceError if the engine failed before the request was done.
  std::vector<Progress> take();
  void wait();
  // Once this returns, on_ready is neither running nor called again.
  void silence();

 private:
  void announce();

  std::mutex mutex_;
  std::condition_variable ready_;
  std::function<void()> on_ready_;
  std::vector<Progress> arrived_;
  std::optional<std::string> failure_;
};

}  // namespace octavo
