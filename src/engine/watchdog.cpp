#include "engine/watchdog.h"

#include <utility>

namespace octavo {

Watchdog::Watchdog(std::function<void(int)> bark)
    : bark_(std::move(bark)), thread_([this](const std::stop_token& stop) { watch(stop); }) {}

Watchdog::Leash Watchdog::allow(double seconds) {
  set(seconds);
  return Leash(*this);
}

bool Watchdog::is_overdue() const {
  const std::scoped_lock lock(mutex_);
  return is_overdue_;
}

void Watchdog::set(double seconds) {
  const std::scoped_lock lock(mutex_);
  allowed_ = seconds;
  passed_ = -1;  // The second that is under way does not count.
  is_overdue_ = false;
  if (is_asleep_) has_work_.notify_one();
}

void Watchdog::watch(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  do {
    is_asleep_ = true;
    has_work_.wait(lock, stop, [&] { return allowed_ > 0; });
    is_asleep_ = false;
    has_work_.wait_for(lock, stop, std::chrono::seconds(1), [] { return false; });
    if (stop.stop_requested()) return;
  } while (allowed_ == 0 || ++passed_ < allowed_);
  is_overdue_ = true;
  const int passed = passed_;
  lock.unlock();
  bark_(passed);
}

}  // namespace octavo
