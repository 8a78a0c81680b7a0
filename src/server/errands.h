#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <stop_token>
#include <thread>
#include <vector>

#include "server/http.h"

namespace octavo::server {

// Runs the part of a request that may take long, such as a download, on a thread of its own, so that
// the few workers stay free for the others. Any thread may use it.
class Errands {
 public:
  // The rest of the request, for a worker. Neither throws.
  using Sequel = std::function<Reply(const Wake&)>;
  using Work = std::function<Sequel(const std::stop_token&)>;

  // Destroying the result asks the work to stop, but does not wait for it: only ~Errands does.
  std::unique_ptr<PendingResponse> start(Work work, const Wake& wake);

 private:
  struct Errand;
  class Pending;

  void serve(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any has_errands_;
  std::deque<std::shared_ptr<Errand>> waiting_;
  size_t busy_ = 0;                    // Of the threads.
  std::vector<std::jthread> threads_;  // They start when first needed.
};

}  // namespace octavo::server
