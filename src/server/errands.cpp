#include "server/errands.h"

#include <utility>

namespace octavo::server {
namespace {

// Further errands wait their turn.
constexpr size_t kMostThreads = 256;

}  // namespace

struct Errands::Errand {
  void run() {
    if (abandoned.stop_requested()) return;
    Sequel result = std::exchange(work, {})(abandoned.get_token());
    const std::scoped_lock lock(mutex);
    sequel = std::move(result);
    if (wake != nullptr) (*wake)();
  }

  Work work;
  std::stop_source abandoned;
  std::mutex mutex;  // Guards the rest.
  const Wake* wake = nullptr;
  Sequel sequel;
};

// It owns the Wake, which must not outlive the server as an errand may.
class Errands::Pending : public PendingResponse {
 public:
  Pending(std::shared_ptr<Errand> errand, Wake wake) : errand_(std::move(errand)), wake_(std::move(wake)) {
    errand_->wake = &wake_;
  }
  ~Pending() override {
    errand_->abandoned.request_stop();
    const std::scoped_lock lock(errand_->mutex);
    errand_->wake = nullptr;
  }
  Pending(const Pending&) = delete;
  Pending& operator=(const Pending&) = delete;

  bool poll() override {
    const std::scoped_lock lock(errand_->mutex);
    return errand_->sequel != nullptr;
  }

  Reply finish() override { return errand_->sequel(wake_); }

 private:
  std::shared_ptr<Errand> errand_;
  Wake wake_;
};

std::unique_ptr<PendingResponse> Errands::start(Work work, const Wake& wake) {
  auto errand = std::make_shared<Errand>();
  errand->work = std::move(work);
  auto pending = std::make_unique<Pending>(errand, wake);

  const std::scoped_lock lock(mutex_);
  if (busy_ + waiting_.size() >= threads_.size() && threads_.size() < kMostThreads) {
    threads_.emplace_back([this](const std::stop_token& stop) { serve(stop); });
  }
  waiting_.push_back(std::move(errand));
  has_errands_.notify_one();
  return pending;
}

void Errands::serve(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (has_errands_.wait(lock, stop, [&] { return !waiting_.empty(); })) {
    std::shared_ptr<Errand> errand = std::move(waiting_.front());
    waiting_.pop_front();
    ++busy_;
    lock.unlock();
    std::exchange(errand, {})->run();
    lock.lock();
    --busy_;
  }
}

}  // namespace octavo::server
