#include "cluster/fault.h"

#include <utility>

#include "base/error.h"

namespace octavo {

Fault Fault::of(const std::exception& error, int rank) {
  if (const auto* argument = dynamic_cast<const InvalidArgument*>(&error)) {
    return {Kind::kArgument, error.what(), argument->field()};
  }
  const bool is_load = dynamic_cast<const LoadError*>(&error) != nullptr;
  return {is_load ? Kind::kLoad : Kind::kDevice, format("rank {}: {}", rank, error.what())};
}

void Fault::raise() const {
  if (kind == Kind::kArgument) throw InvalidArgument(field, "{}", message);
  if (kind == Kind::kLoad) throw LoadError("{}", message);
  throw DeviceError("{}", message);
}

void Alarm::ring(Fault fault) {
  const std::lock_guard lock(mutex_);
  if (fault_) return;
  fault_ = std::move(fault);
  if (listener_) listener_(fault_->message);
  rung_.notify_all();
}

void Alarm::listen(Listener listener) {
  const std::lock_guard lock(mutex_);
  listener_ = std::move(listener);
  if (fault_ && listener_) listener_(fault_->message);
}

void Alarm::raise_if_rung() const {
  const std::lock_guard lock(mutex_);
  if (fault_) fault_->raise();
}

void Alarm::await_and_raise() const {
  std::unique_lock lock(mutex_);
  while (!fault_) rung_.wait(lock);
  fault_->raise();
}

}  // namespace octavo
