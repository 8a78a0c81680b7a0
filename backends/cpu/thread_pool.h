#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

#include "cpu/binding.h"

namespace octavo::cpu {

// Threads that claim the items of one loop at a time. A loop ends when its items are done, not when every thread has
// reported, so a thread that is asleep or has lost its core delays nobody unless it holds an item.
//
// The caller works too, as thread 0, and should be Bound as the others are. Loops do not nest, and their bodies do not
// throw.
class ThreadPool {
 public:
  explicit ThreadPool(int threads, Binding binding = {});
  ~ThreadPool();

  int size() const { return size_; }
  const Binding& binding() const { return binding_; }

  // Calls body(begin, end, thread) on ranges that cover [0, count). They shrink towards the end, down to `grain` items.
  template <typename Body>
  void for_ranges(int count, int grain, const Body& body) {
    run(count, grain, body, /*shrinking=*/true);
  }

  // Calls body(item, thread), for items that are claimed one at a time and in order.
  template <typename Body>
  void for_each(int count, const Body& body) {
    const auto each = [&](int begin, int end, int thread) {
      for (int item = begin; item < end; ++item) body(item, thread);
    };
    run(count, 1, each, /*shrinking=*/false);
  }

  // Calls body(row), where each row is a little work on `width` numbers.
  template <typename Body>
  void for_rows(int count, int width, const Body& body) {
    for_ranges(count, (kGrainFloats + width - 1) / width, [&](int begin, int end, int /*thread*/) {
      for (int row = begin; row < end; ++row) body(row);
    });
  }

 private:
  // Fewer numbers than this are not worth handing to another thread.
  static constexpr int kGrainFloats = 8192;

  // Waits for a condition on atomics: spins briefly, then sleeps.
  class Signal {
   public:
    template <typename Condition>
    void await(const Condition& holds);
    void notify();

   private:
    std::atomic<int> sleepers_ = 0;
    std::mutex mutex_;
    std::condition_variable changed_;
  };

  struct Loop {
    void (*call)(const void* body, int begin, int end, int thread);
    const void* body;
    int count;
  };

  // All that a claim depends on is in one word, so a thread that is late for one loop makes a valid claim on the next.
  struct alignas(8) Unclaimed {
    int32_t count;
    uint16_t grain;
    uint16_t shrinking;
  };

  template <typename Body>
  void run(int count, int grain, const Body& body, bool shrinking) {
    const auto call = [](const void* erased, int begin, int end, int thread) {
      (*static_cast<const Body*>(erased))(begin, end, thread);
    };
    run({call, &body, count}, grain, shrinking);
  }
  void run(const Loop& loop, int grain, bool shrinking);
  void drain(int thread);
  void serve(int thread);
  void stop();

  int size_;
  Binding binding_;
  Loop loop_ = {};  // Read only by a thread that holds a claim.
  std::atomic<Unclaimed> unclaimed_ = Unclaimed{};
  std::atomic<int> unfinished_ = 0;
  std::atomic<bool> stopping_ = false;
  Signal started_, finished_;
  std::vector<std::thread> workers_;
};

}  // namespace octavo::cpu
