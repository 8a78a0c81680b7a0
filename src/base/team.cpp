#include "base/team.h"

#include <algorithm>

namespace octavo {

void Team::for_each(size_t count, const std::function<void(size_t)>& work) {
  while (helpers_.size() + 1 < std::min(count, most_helpers_ + 1)) {
    helpers_.emplace_back([this](const std::stop_token& stop) { help(stop); });
  }
  std::unique_lock lock(mutex_);
  work_ = &work;
  unclaimed_ = unfinished_ = count;
  if (count > 1) has_items_.notify_all();
  work_while_items_last(lock);
  is_done_.wait(lock, [&] { return unfinished_ == 0; });
}

void Team::help(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (has_items_.wait(lock, stop, [&] { return unclaimed_ > 0; })) work_while_items_last(lock);
}

void Team::work_while_items_last(std::unique_lock<std::mutex>& lock) {
  while (unclaimed_ > 0) {
    const size_t item = --unclaimed_;
    lock.unlock();
    (*work_)(item);
    lock.lock();
    if (--unfinished_ == 0) is_done_.notify_one();
  }
}

}  // namespace octavo
