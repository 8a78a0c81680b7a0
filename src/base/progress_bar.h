#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <string>

namespace octavo {

// Progress on standard error: a bar on a terminal, and otherwise a line now and then.
class ProgressBar {
 public:
  enum class Unit : uint8_t { kBytes, kItems };

  // `label` says what is being done, as in "downloading gpt2".
  ProgressBar(std::string label, uint64_t done, uint64_t total, Unit unit);
  ~ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  // From any thread. Negative when some work starts over.
  void add(int64_t amount);

 private:
  using Clock = std::chrono::steady_clock;

  std::string show(double amount) const;

  const std::string label_;
  const uint64_t total_;
  const Unit unit_;
  const bool on_terminal_;
  const Clock::time_point start_ = Clock::now();
  std::mutex mutex_;
  uint64_t done_, received_ = 0;
  Clock::time_point shown_;
};

}  // namespace octavo
