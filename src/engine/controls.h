#pragma once

#include <atomic>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "engine/pause_mode.h"
#include "worker/runner.h"

namespace octavo {

class Loop;

// What a trainer does to an engine between its requests; docs/training.md has the meanings. Any thread may call the
// methods, which take turns and return when they are done. All throw DeviceError if the engine has failed.
class Controls {
 public:
  // With what the loop's runner has loaded.
  Controls(Loop& loop, std::vector<Survey> ranks, CacheSpec cache);

  void pause(PauseMode mode);
  void resume();
  bool is_paused() const { return is_paused_; }

  // Throws InvalidArgument.
  void sleep(int level, PauseMode mode);
  // It wakes once both "weights" and "kv_cache" have been named, or at once for no tags. Throws InvalidArgument or
  // LoadError, and then sleeps on.
  void wake_up(const std::vector<std::string>& tags);
  bool is_sleeping() const { return is_sleeping_; }

  // An empty folder is the last one. Throws LoadError, and then the old weights serve on.
  void reload_weights(const std::string& folder);

 private:
  void stage(const WeightsChoice& weights);
  void check_room(size_t rank, const Survey& staged, uint64_t free_bytes) const;
  void load_staged();
  void go_on();

  Loop& loop_;
  const CacheSpec cache_;
  std::atomic<bool> is_paused_ = false;
  std::atomic<bool> is_sleeping_ = false;

  std::mutex mutex_;  // Guards the rest.
  std::vector<Survey> ranks_;
  std::vector<Survey> staged_;
  // While it sleeps.
  WeightsChoice weights_on_waking_;
  std::set<std::string> woken_tags_;
};

}  // namespace octavo
