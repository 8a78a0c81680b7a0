#include "server/submission.h"

namespace octavo::server {

Submission::Submission(Engine& engine, std::vector<Request> requests, std::function<void()> wake)
    : wake_(std::move(wake)),
      generations_(engine.submit(std::move(requests), [this](size_t index) { mark_ready(index); })) {}

void Submission::mark_ready(size_t index) {
  std::unique_lock lock(mutex_);
  ready_.push_back(index);
  const bool first = ready_.size() == 1;
  lock.unlock();
  if (first) wake_();
}

void Submission::poll(const std::function<void(size_t, Update)>& receive) {
  polling_.clear();
  {
    const std::scoped_lock lock(mutex_);
    polling_.swap(ready_);
  }
  for (const size_t index : polling_) {
    Generation& generation = generations_[index];
    if (generation.finished()) continue;
    receive(index, generation.poll());
    if (generation.finished()) ++finished_;
  }
}

}  // namespace octavo::server
