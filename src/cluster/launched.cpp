#include "cluster/launched.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <deque>
#include <iostream>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "cluster/mpi_messages.h"
#include "cluster/pulse.h"

namespace octavo {
namespace {

// An order that ends a rank, and the last reply. No other message is like it.
constexpr std::string_view kEnd = "end";
// After a fault the job ends sooner by itself, unless a thread is stuck in a call of MPI.
constexpr std::chrono::seconds kTimeToTellClients(4);

// Without destructors, since other threads may be in the middle of anything.
[[noreturn]] void end_process(int status) {
  std::cout.flush();
  std::fflush(nullptr);
  _exit(status);
}

[[noreturn]] void give_up(const Fault& fault, std::chrono::seconds delay) {
  std::this_thread::sleep_for(delay);
  log_error("{}", fault.message);
  end_process(1);
}

[[noreturn]] void await_end_of_process() {
  for (;;) pause();
}

Place find_place(Mpi& mpi, Place place) {
  struct Seat {
    std::array<char, 256> host;
    cpu_set_t cpus;
  };
  Seat own = {};
  gethostname(own.host.data(), own.host.size() - 1);
  sched_getaffinity(0, sizeof own.cpus, &own.cpus);
  std::vector<Seat> seats(mpi.size());
  mpi.gather(&own, sizeof own, seats.data());

  place.rank = mpi.rank();
  place.local_ranks = 0;
  cpu_set_t taken = {};
  int claims = 0;
  for (int rank = 0; rank < mpi.size(); ++rank) {
    if (seats[rank].host != own.host) continue;
    if (rank == place.rank) place.local_rank = place.local_ranks;
    ++place.local_ranks;
    CPU_OR(&taken, &taken, &seats[rank].cpus);
    claims += CPU_COUNT(&seats[rank].cpus);
  }
  place.has_own_cpus = claims == CPU_COUNT(&taken);
  return place;
}

class LaunchedRanks final : public Ranks {
 public:
  explicit LaunchedRanks(Mpi& mpi) {
    for (int rank = 0; rank < mpi.size(); ++rank) channels_.emplace_back(mpi, rank, kOrderTag, kReplyTag);
  }

  void send(int rank, std::shared_ptr<const std::string> message) override {
    ringing_on_error([&] { channels_[rank].send(std::move(message)); });
  }

  std::string receive(int rank) override {
    std::optional<std::string> message;
    poll_until([&] {
      ringing_on_error([&] {
        for (MpiChannel& channel : channels_) channel.flush();
        message = channels_[rank].receive();
      });
      return message.has_value();
    });
    return std::move(*message);
  }

  // Replies to steps that were still in flight are dropped. Throws if a rank has been lost.
  void dismiss() {
    const auto order = std::make_shared<const std::string>(kEnd);
    for (const MpiChannel& channel : channels_) send(channel.partner(), order);
    for (MpiChannel& channel : channels_) {
      while (receive(channel.partner()) != kEnd) {
      }
      poll_until([&] { return channel.flush(); });
    }
  }

 private:
  template <typename Work>
  void ringing_on_error(const Work& work) {
    alarm().raise_if_rung();
    try {
      work();
    } catch (const DeviceError& error) {
      alarm().ring({.message = error.what()});
      alarm().raise_if_rung();
    }
  }

  std::deque<MpiChannel> channels_;
};

class LaunchedLink final : public Link {
 public:
  // A network is slow to start a transfer, so this is more than shared memory has.
  static constexpr size_t kOutboxBytes = size_t{4} << 20;

  // `leave` follows the last reply, and `complain` brings a fault to the coordinator.
  LaunchedLink(Mpi& mpi, const Place& place, std::function<void()> leave, std::function<void(const Fault&)> complain)
      : mpi_(mpi),
        place_(place),
        peers_(peers_of(place_, *this)),
        leave_(std::move(leave)),
        complain_(std::move(complain)),
        channel_(mpi, 0, kReplyTag, kOrderTag),
        boxes_(std::make_unique_for_overwrite<Box[]>(place.tensor_ranks + 1)) {}

  const Place& place() const override { return place_; }
  const OctavoPeers& peers() const override { return peers_; }

  std::string receive() override {
    std::optional<std::string> message;
    poll_until([&] { return (message = channel_.receive()).has_value(); });
    if (*message != kEnd) return std::move(*message);
    send(*message);
    leave_();
    await_end_of_process();
  }

  void send(const std::string& message) override {
    channel_.send(message);
    poll_until([&] { return channel_.flush(); });
  }

  // Were it to exit, the launcher would kill the coordinator before that had told its clients why.
  [[noreturn]] void fail(const Fault& fault) override {
    complain_(fault);
    await_end_of_process();
  }

  // A rank's own part is in its own box and in the spare one by turns.
  void* outbox() { return &boxes_[uses_spare_ ? place_.tensor_ranks : place_.tensor_rank()]; }

  void exchange(size_t bytes, const void** parts) {
    const int first = place_.rank - place_.tensor_rank();
    transfer([&] {
      for (int rank = 0; rank < place_.tensor_ranks; ++rank) {
        parts[rank] = rank == place_.tensor_rank() ? outbox() : &boxes_[rank];
        if (rank == place_.tensor_rank()) continue;
        requests_.push_back(mpi_.start_receive(&boxes_[rank], bytes, first + rank, kExchangeTag));
        requests_.push_back(mpi_.start_send(outbox(), bytes, first + rank, kExchangeTag));
      }
    });
    uses_spare_ = !uses_spare_;
  }

  void send(const void* data, size_t bytes) {
    transfer([&] { requests_ = {mpi_.start_send(data, bytes, place_.rank + place_.tensor_ranks, kStageTag)}; });
  }

  void receive(void* data, size_t bytes) {
    transfer([&] { requests_ = {mpi_.start_receive(data, bytes, place_.rank - place_.tensor_ranks, kStageTag)}; });
  }

 private:
  struct alignas(64) Box {
    std::array<std::byte, kOutboxBytes> bytes;
  };

  // Waits for the requests that `start` makes. No exception may reach the back end.
  template <typename Start>
  void transfer(const Start& start) {
    try {
      start();
      poll_until([&] {
        while (!requests_.empty() && mpi_.is_done(requests_.back())) requests_.pop_back();
        return requests_.empty();
      });
    } catch (const std::exception& error) {
      fail(Fault::of(error, place_.rank));
    }
  }

  Mpi& mpi_;
  Place place_;
  OctavoPeers peers_;
  std::function<void()> leave_;
  std::function<void(const Fault&)> complain_;
  MpiChannel channel_;
  std::unique_ptr<Box[]> boxes_;  // One for each of the stage's ranks, and the spare.
  bool uses_spare_ = false;
  std::vector<Mpi::Request> requests_;
};

[[noreturn]] void lead(Mpi& mpi, const Place& place, const LaunchedRoles& roles) {
  const auto ranks = std::make_shared<LaunchedRanks>(mpi);
  std::once_flag first_fault;
  const auto ring = [&](const Fault& fault) {
    ranks->alarm().ring(fault);
    std::call_once(first_fault, [&] { std::thread(give_up, fault, kTimeToTellClients).detach(); });
  };
  Pulse pulse(mpi, ring);
  LaunchedLink link(mpi, place, [] {}, ring);
  const std::thread rank([&] { roles.rank(link); });
  const int status = roles.coordinator(ranks);
  try {
    ranks->dismiss();
    pulse.end();
    mpi.leave();
  } catch (const Error& error) {
    // The launcher ends the others, or else they miss the pulse.
    if (status == 0) log_error("{}", error.what());
    end_process(std::max(status, 1));
  }
  end_process(status);
}

[[noreturn]] void follow(Mpi& mpi, const Place& place, const LaunchedRoles& roles) {
  Pulse pulse(mpi, [](const Fault& fault) { give_up(fault, {}); });
  const auto leave = [&] {
    pulse.end();
    mpi.leave();
    end_process(0);
  };
  const auto complain = [&](const Fault& fault) {
    std::thread(give_up, fault, kTimeToTellClients).detach();
    try {
      pulse.report(fault);
    } catch (const DeviceError&) {
      give_up(fault, {});
    }
  };
  LaunchedLink link(mpi, place, leave, complain);
  roles.rank(link);
  await_end_of_process();
}

}  // namespace

void run_launched(const Place& layout, const LaunchedRoles& roles) {
  const std::unique_ptr<Mpi> mpi = Mpi::join();
  const Place place = find_place(*mpi, layout);
  if (place.rank == 0) lead(*mpi, place, roles);
  follow(*mpi, place, roles);
}

}  // namespace octavo
