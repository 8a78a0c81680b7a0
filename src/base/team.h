#pragma once

#include <condition_variable>
#include <cstddef>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace octavo {

// Threads that help one owner through loops of coarse items. They start when first needed, and
// sleep between loops.
class Team {
 public:
  explicit Team(int most_helpers) : most_helpers_(most_helpers) {}

  // Calls `work(i)` for each i below `count`, here and on the helpers. It must not throw.
  void for_each(size_t count, const std::function<void(size_t)>& work);

 private:
  void help(const std::stop_token& stop);
  void work_while_items_last(std::unique_lock<std::mutex>& lock);

  size_t most_helpers_;
  std::mutex mutex_;
  std::condition_variable_any has_items_;
  std::condition_variable is_done_;
  const std::function<void(size_t)>* work_ = nullptr;
  size_t unclaimed_ = 0;
  size_t unfinished_ = 0;
  std::vector<std::jthread> helpers_;
};

}  // namespace octavo
