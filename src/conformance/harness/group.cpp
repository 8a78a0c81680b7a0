#include "conformance/harness/group.h"

#include <array>
#include <barrier>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <mutex>
#include <thread>

#include "conformance/harness/workloads.h"

namespace octavo::conformance {
namespace {

// Less than most values, and no multiple of their rows.
constexpr size_t kOutboxBytes = 67 * 64;

struct Seat {
  struct alignas(64) Outbox {
    std::array<std::byte, kOutboxBytes> bytes;
  };

  Seat* first_of_stage = nullptr;
  Seat* next_stage = nullptr;
  std::barrier<>* barrier = nullptr;
  int ranks = 0;
  std::array<Outbox, 2> outboxes = {};
  size_t round = 0;
  std::mutex mutex;
  std::condition_variable has_mail;
  std::deque<std::string> mail;

  static void* outbox(void* context) {
    auto& self = *static_cast<Seat*>(context);
    return &self.outboxes[self.round % 2];
  }

  static void exchange(void* context, size_t bytes, const void** parts) {
    auto& self = *static_cast<Seat*>(context);
    OCTAVO_CHECK(bytes <= kOutboxBytes);
    self.barrier->arrive_and_wait();
    for (int rank = 0; rank < self.ranks; ++rank) parts[rank] = &self.first_of_stage[rank].outboxes[self.round % 2];
    ++self.round;
  }

  static void send(void* context, const void* data, size_t bytes) {
    Seat& next = *static_cast<Seat*>(context)->next_stage;
    const std::lock_guard lock(next.mutex);
    next.mail.emplace_back(static_cast<const char*>(data), bytes);
    next.has_mail.notify_one();
  }

  static void receive(void* context, void* data, size_t bytes) {
    auto& self = *static_cast<Seat*>(context);
    std::unique_lock lock(self.mutex);
    self.has_mail.wait(lock, [&] { return !self.mail.empty(); });
    OCTAVO_CHECK(self.mail.front().size() == bytes);
    std::memcpy(data, self.mail.front().data(), bytes);
    self.mail.pop_front();
  }
};

Sequence run_rank(const Device& device, const Program& program, const Tokens& tokens) {
  Runner runner(device, program, static_cast<int>(tokens.size()));
  Sequence& sequence = runner.admit(tokens);
  const int end = static_cast<int>(tokens.size()) - 1;
  for (const int count : kRowCounts)
    runner.run_in_chunks(sequence, program.limits.tokens, std::min(sequence.length + count, end));
  return sequence;
}

}  // namespace

Group::Group(const std::string& backend, int ranks, int stages) : ranks_(ranks), stages_(stages) {
  for (int rank = 0; rank < ranks * stages; ++rank) devices_.emplace_back(backend, 2, rank, ranks * stages);
}

std::vector<Sequence> Group::run(std::vector<Program>& programs, const Tokens& tokens) const {
  std::deque<std::barrier<>> barriers;
  for (int stage = 0; stage < stages_; ++stage) barriers.emplace_back(ranks_);
  std::vector<Seat> seats(devices_.size());
  std::vector<Sequence> sequences(devices_.size());
  std::vector<std::thread> threads;
  threads.reserve(devices_.size());
  for (int index = 0; index < ranks_ * stages_; ++index) {
    const int rank = index % ranks_, stage = index / ranks_;
    Seat& seat = seats[index];
    seat.first_of_stage = &seat - rank;
    seat.next_stage = stage + 1 < stages_ ? &seat + ranks_ : nullptr;
    seat.barrier = &barriers[stage];
    seat.ranks = ranks_;
    programs[index].peers = {sizeof(OctavoPeers), rank,         ranks_,         stage,      stages_,      &seat,
                             kOutboxBytes,        Seat::outbox, Seat::exchange, Seat::send, Seat::receive};
    programs[index].finish();
    measure(devices_[index], programs[index]);  // A refusal must come before any thread does.
  }
  for (size_t index = 0; index < devices_.size(); ++index) {
    threads.emplace_back([&, index] { sequences[index] = run_rank(devices_[index], programs[index], tokens); });
  }
  for (std::thread& thread : threads) thread.join();
  return sequences;
}

}  // namespace octavo::conformance
