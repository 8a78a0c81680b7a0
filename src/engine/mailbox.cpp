#include "engine/mailbox.h"

#include <utility>

#include "base/error.h"

namespace octavo {

void Mailbox::put(Progress progress) {
  const std::lock_guard lock(mutex_);
  arrived_.push_back(std::move(progress));
  if (arrived_.size() == 1) announce();
}

void Mailbox::fail(const std::string& cause) {
  const std::lock_guard lock(mutex_);
  failure_ = cause;
  announce();
}

std::vector<Progress> Mailbox::take() {
  const std::lock_guard lock(mutex_);
  if (failure_) throw DeviceError("{}", *failure_);
  return std::exchange(arrived_, {});
}

void Mailbox::wait() {
  std::unique_lock lock(mutex_);
  ready_.wait(lock, [&] { return !arrived_.empty() || failure_; });
}

void Mailbox::silence() {
  const std::lock_guard lock(mutex_);
  on_ready_ = nullptr;
}

void Mailbox::announce() {
  ready_.notify_one();
  if (on_ready_) on_ready_();
}

}  // namespace octavo
