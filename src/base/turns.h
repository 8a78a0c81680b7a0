#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <stop_token>

#include "base/error.h"

namespace octavo {

// Lets only so many threads at once do something that takes much memory or many cores.
class Turns {
  struct GiveBack {
    void operator()(Turns* turns) const {
      const std::scoped_lock lock(turns->mutex_);
      ++turns->free_;
      turns->has_room_.notify_all();
    }
  };

 public:
  using Turn = std::unique_ptr<Turns, GiveBack>;

  explicit Turns(int count) : free_(count) {}

  // Waits for one. Throws Error if it is asked to stop first.
  [[nodiscard]] Turn take(const std::stop_token& stop = {}) {
    std::unique_lock lock(mutex_);
    has_room_.wait(lock, stop, [&] { return free_ > 0; });
    if (stop.stop_requested()) throw Error("the request was abandoned");
    --free_;
    return Turn(this);
  }

 private:
  std::mutex mutex_;
  std::condition_variable_any has_room_;
  int free_;
};

}  // namespace octavo
