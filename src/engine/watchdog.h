#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace octavo {

// Notices when a wait takes too long. It counts seconds as it sees them pass, so a process that was stopped as a whole
// is not taken for stuck. With nothing to time, it sleeps.
class Watchdog {
 public:
  // It is called once at most, on a thread of the watchdog's, with the seconds that had passed.
  explicit Watchdog(std::function<void(int)> bark);

  class Leash {
   public:
    explicit Leash(Watchdog& watchdog) : watchdog_(watchdog) {}
    ~Leash() { watchdog_.set(0); }
    Leash(const Leash&) = delete;

   private:
    Watchdog& watchdog_;
  };

  // Until the result is destroyed. 0 allows any time.
  [[nodiscard]] Leash allow(double seconds);
  // Whether it has barked at a wait that is still not over.
  bool is_overdue() const;

 private:
  void set(double seconds);
  void watch(const std::stop_token& stop);

  std::function<void(int)> bark_;
  mutable std::mutex mutex_;
  std::condition_variable_any has_work_;
  double allowed_ = 0;
  int passed_ = 0;
  bool is_asleep_ = false;
  bool is_overdue_ = false;
  std::jthread thread_;
};

}  // namespace octavo
