#include "cpu/thread_pool.h"

#include <hwy/cache_control.h>
#include <pthread.h>

#include <algorithm>
#include <cfenv>
#include <chrono>
#include <utility>

namespace octavo::cpu {
namespace {

// Long enough to bridge the gap between two ops, and short beside a time slice.
constexpr std::chrono::microseconds kSpinTime(200);

}  // namespace

template <typename Condition>
void ThreadPool::Signal::await(const Condition& holds) {
  if (holds()) return;
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (std::chrono::steady_clock::now() < deadline) {
    hwy::Pause();
    if (holds()) return;
  }
  std::unique_lock lock(mutex_);
  ++sleepers_;
  changed_.wait(lock, holds);
  --sleepers_;
}

void ThreadPool::Signal::notify() {
  if (sleepers_ == 0) return;
  mutex_.lock();  // A sleeper that missed the change holds this until it really sleeps.
  mutex_.unlock();
  changed_.notify_all();
}

ThreadPool::ThreadPool(int threads, Binding binding) : size_(threads), binding_(std::move(binding)) {
  try {
    for (int thread = 1; thread < threads; ++thread) workers_.emplace_back([this, thread] { serve(thread); });
  } catch (...) {
    stop();
    throw;
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  started_.notify();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run(const Loop& loop, int grain, bool shrinking) {
  if (loop.count == 0) return;
  if (loop.count <= grain || size_ == 1) return loop.call(loop.body, 0, loop.count, 0);
  loop_ = loop;
  unfinished_ = loop.count;
  unclaimed_ = {loop.count, static_cast<uint16_t>(std::clamp(grain, 1, UINT16_MAX)), shrinking};
  started_.notify();
  drain(0);
  finished_.await([this] { return unfinished_ == 0; });
}

void ThreadPool::drain(int thread) {
  Unclaimed seen = unclaimed_;
  while (seen.count > 0) {
    const int share = seen.shrinking ? seen.count / (2 * size_) : 0;
    const int taken = std::min(seen.count, std::max<int>(seen.grain, share));
    if (!unclaimed_.compare_exchange_weak(seen, {seen.count - taken, seen.grain, seen.shrinking})) continue;
    const int begin = loop_.count - seen.count;
    loop_.call(loop_.body, begin, begin + taken, thread);
    if (unfinished_.fetch_sub(taken) == taken) finished_.notify();
    seen = unclaimed_;
  }
}

void ThreadPool::serve(int thread) {
  pthread_setname_np(pthread_self(), "octavo-cpu");
  const Bound bound(binding_);
  std::fesetenv(FE_DFL_ENV);
  while (!stopping_) {
    started_.await([this] { return unclaimed_.load().count > 0 || stopping_; });
    drain(thread);
  }
}

}  // namespace octavo::cpu
