#include "cluster/shared_memory.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <climits>
#include <cstring>

#include "base/error.h"

namespace octavo {
namespace {

// Ranks with equal work arrive within about this of each other.
constexpr std::chrono::microseconds kSpinTime(500);
// A power of 2, so that the counts may wrap.
constexpr uint32_t kRingBytes = 16 << 20;
// The reader begins after this much.
constexpr uint32_t kPieceBytes = 256 << 10;

// A number that one process advances and others wait on. std::atomic's own wait is private to a process.
class alignas(128) Count {
 public:
  uint32_t get() const { return value_; }

  void set(uint32_t value) {
    value_ = value;
    if (sleepers_ > 0) syscall(SYS_futex, &value_, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
  }

  // Until it is anything else, which it returns.
  uint32_t await_change(uint32_t from, bool spins) {
    if (const uint32_t value = value_; value != from) return value;
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    while (spins && value_ == from && std::chrono::steady_clock::now() < deadline) {
    }
    while (value_ == from) {
      ++sleepers_;
      syscall(SYS_futex, &value_, FUTEX_WAIT, from, nullptr, nullptr, 0);
      --sleepers_;
    }
    return value_;
  }

 private:
  std::atomic<uint32_t> value_;
  std::atomic<uint32_t> sleepers_;
};

bool has_cpus_for(int ranks) {
  cpu_set_t cpus;
  return sched_getaffinity(0, sizeof cpus, &cpus) != 0 || CPU_COUNT(&cpus) >= ranks;
}

}  // namespace

// What one rank writes, but for `taken`.
struct SharedMemory::Desk {
  Count rounds;
  Count sent;   // Bytes, to the next stage.
  Count taken;  // By it.
  // By turns. Whoever has begun a round has done with the one before, so the other box is free.
  alignas(4096) std::array<std::array<std::byte, kOutboxBytes>, 2> outboxes;
  std::array<std::byte, kRingBytes> ring;
};

size_t SharedMemory::bytes(int ranks) { return ranks * sizeof(Desk); }

SharedMemory::SharedMemory(int file, const Place& place)
    : place_(place),
      spins_(has_cpus_for(place.ranks())),
      desks_(static_cast<Desk*>(mmap(nullptr, bytes(place.ranks()), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0))) {
  if (desks_ == MAP_FAILED) throw DeviceError("cannot map the ranks' shared memory: {}", std::strerror(errno));
}

SharedMemory::~SharedMemory() { munmap(desks_, bytes(place_.ranks())); }

void* SharedMemory::outbox() { return desks_[place_.rank].outboxes[round_ % 2].data(); }

void SharedMemory::exchange(size_t /*bytes*/, const void** parts) {
  desks_[place_.rank].rounds.set(round_ + 1);
  Desk* const stage = desks_ + (place_.rank - place_.tensor_rank());
  for (int rank = 0; rank < place_.tensor_ranks; ++rank) {
    stage[rank].rounds.await_change(round_, spins_);
    parts[rank] = stage[rank].outboxes[round_ % 2].data();
  }
  ++round_;
}

void SharedMemory::send(const void* data, size_t bytes) {
  Desk& desk = desks_[place_.rank];
  for (const auto* next = static_cast<const std::byte*>(data); bytes > 0;) {
    const uint32_t sent = desk.sent.get(), at = sent % kRingBytes;
    const uint32_t room = kRingBytes - (sent - desk.taken.await_change(sent - kRingBytes, spins_));
    const auto count = static_cast<uint32_t>(std::min<size_t>(bytes, std::min({room, kRingBytes - at, kPieceBytes})));
    std::memcpy(&desk.ring[at], next, count);
    desk.sent.set(sent + count);
    next += count;
    bytes -= count;
  }
}

void SharedMemory::receive(void* data, size_t bytes) {
  Desk& desk = desks_[place_.rank - place_.tensor_ranks];
  for (auto* next = static_cast<std::byte*>(data); bytes > 0;) {
    const uint32_t taken = desk.taken.get(), at = taken % kRingBytes;
    const uint32_t ready = desk.sent.await_change(taken, spins_) - taken;
    const auto count = static_cast<uint32_t>(std::min<size_t>(bytes, std::min({ready, kRingBytes - at, kPieceBytes})));
    std::memcpy(next, &desk.ring[at], count);
    desk.taken.set(taken + count);
    next += count;
    bytes -= count;
  }
}

}  // namespace octavo
