#pragma once

#include <octavo/backend.h>

#include <algorithm>
#include <future>
#include <vector>

#include "ascend/cann.h"

namespace octavo::ascend {

// Tokens in a block of the cache: the only size that paged attention over packed rows takes.
inline constexpr int kBlockSize = 128;

class Device {
 public:
  explicit Device(const OctavoDeviceOptions& options);
  ~Device();
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  OctavoDeviceInfo describe() const;

  const Cann& cann() const { return cann_; }
  // Makes it the calling thread's device.
  void bind() const { cann_.check(cann_.aclrtSetCurrentContext(context_), "aclrtSetCurrentContext"); }

  int host_threads() const { return host_threads_; }
  // Cuts `count` items into a run for each host thread, and calls work(thread, first, end) on all at once.
  template <typename Work>
  void share_out(int count, const Work& work) const {
    const int64_t runs = std::min(count, host_threads_);
    const auto take = [&](int run) { work(run, count * int64_t{run} / runs, count * int64_t{run + 1} / runs); };
    std::vector<std::future<void>> others;
    for (int run = 1; run < runs; ++run) others.push_back(std::async(std::launch::async, take, run));
    if (runs > 0) take(0);
    for (std::future<void>& other : others) other.get();
  }

 private:
  Cann cann_;
  int host_threads_;
  aclrtContext context_ = nullptr;
};

}  // namespace octavo::ascend
