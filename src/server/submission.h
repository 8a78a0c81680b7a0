#pragma once

#include <functional>
#include <mutex>
#include <vector>

#include "engine/engine.h"

namespace octavo::server {

// Requests that were submitted together, polled at a cost that depends only on how many have news.
// One thread at a time may use it. Destroying it aborts them.
class Submission {
 public:
  // `wake` is called on the engine's thread when there is something new to poll. Throws as
  // Engine::submit does.
  Submission(Engine& engine, std::vector<Request> requests, std::function<void()> wake);

  size_t size() const { return generations_.size(); }
  const Request& request(size_t index) const { return generations_[index].request(); }

  // Gives `receive` the index and the update of each request that has one. Throws DeviceError.
  void poll(const std::function<void(size_t, Update)>& receive);
  bool finished() const { return finished_ == size(); }

 private:
  void mark_ready(size_t index);

  std::function<void()> wake_;
  std::mutex mutex_;
  std::vector<size_t> ready_;  // Guarded by the mutex.
  std::vector<size_t> polling_;
  size_t finished_ = 0;
  std::vector<Generation> generations_;  // Last, as the engine uses the rest until these are gone.
};

}  // namespace octavo::server
