#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <string>

namespace octavo {

// A download's progress on standard error: a bar on a terminal, and otherwise a line now and then.
class Progress {
 public:
  Progress(std::string label, uint64_t done, uint64_t total);
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  // From any thread. Negative when a file starts over.
  void add(int64_t bytes);

 private:
  using Clock = std::chrono::steady_clock;

  const std::string label_;
  const uint64_t total_;
  const bool on_terminal_;
  const Clock::time_point start_ = Clock::now();
  std::mutex mutex_;
  uint64_t done_, received_ = 0;
  Clock::time_point shown_;
};

}  // namespace octavo
