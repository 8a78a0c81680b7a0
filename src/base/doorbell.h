#pragma once

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <mutex>
#include <utility>
#include <vector>

namespace octavo {

// Any thread may ring, and one listens. Unlike a semaphore, it never spins, which would take a core
// from a model on the CPU.
class Doorbell {
 public:
  // True for the first since the last answer.
  bool ring(size_t caller = 0) {
    const std::scoped_lock lock(mutex_);
    callers_.push_back(caller);
    rung_.notify_one();
    return callers_.size() == 1;
  }

  // Those who have rung since the last answer. If `waits`, there is at least one.
  std::vector<size_t> answer(bool waits = true) {
    std::unique_lock lock(mutex_);
    rung_.wait(lock, [&] { return !waits || !callers_.empty(); });
    return std::exchange(callers_, {});
  }

  // The same, but empty once the time is up.
  std::vector<size_t> answer_within(std::chrono::milliseconds time) {
    std::unique_lock lock(mutex_);
    rung_.wait_for(lock, time, [&] { return !callers_.empty(); });
    return std::exchange(callers_, {});
  }

 private:
  std::mutex mutex_;
  std::condition_variable rung_;
  std::vector<size_t> callers_;
};

}  // namespace octavo
