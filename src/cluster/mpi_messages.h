// Waiting and whole messages, on top of MPI's calls that do not block. Those that do would keep a core busy.

#pragma once

#include <algorithm>
#include <chrono>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <utility>

#include "cluster/mpi.h"

namespace octavo {

enum MpiTag : uint8_t { kOrderTag, kReplyTag, kPulseTag, kExchangeTag, kStageTag };

// Asks ever more seldom, so that it adds a small share to a short wait, and a long one costs next to nothing.
template <typename Condition>
void poll_until(const Condition& holds) {
  using Clock = std::chrono::steady_clock;
  constexpr Clock::duration kBusyTime = std::chrono::microseconds(150), kLongestNap = std::chrono::milliseconds(10);
  constexpr int kWaitPerNap = 32;
  for (const auto start = Clock::now(); !holds();) {
    const Clock::duration waited = Clock::now() - start;
    if (waited > kBusyTime) std::this_thread::sleep_for(std::min(waited / kWaitPerNap, kLongestNap));
  }
}

// Messages to and from one process, for one thread at a time. Nothing blocks.
class MpiChannel {
 public:
  MpiChannel(Mpi& mpi, int partner, MpiTag out_tag, MpiTag in_tag)
      : mpi_(mpi), partner_(partner), out_tag_(out_tag), in_tag_(in_tag) {}

  int partner() const { return partner_; }

  void send(std::shared_ptr<const std::string> message) {
    const Mpi::Request request = mpi_.start_send(message->data(), message->size(), partner_, out_tag_);
    sending_.emplace_back(request, std::move(message));
  }
  void send(std::string message) { send(std::make_shared<const std::string>(std::move(message))); }

  // Whether all has been sent.
  bool flush() {
    while (!sending_.empty() && mpi_.is_done(sending_.front().first)) sending_.pop_front();
    return sending_.empty();
  }

  // The next message, if all of it has come.
  std::optional<std::string> receive() {
    if (!receiving_) {
      const std::optional<size_t> bytes = mpi_.peek(partner_, in_tag_);
      if (!bytes) return std::nullopt;
      incoming_.resize(*bytes);
      receiving_ = mpi_.start_receive(incoming_.data(), *bytes, partner_, in_tag_);
    }
    if (!mpi_.is_done(*receiving_)) return std::nullopt;
    receiving_.reset();
    return std::exchange(incoming_, {});
  }

 private:
  Mpi& mpi_;
  int partner_;
  MpiTag out_tag_, in_tag_;
  std::deque<std::pair<Mpi::Request, std::shared_ptr<const std::string>>> sending_;
  std::optional<Mpi::Request> receiving_;
  std::string incoming_;
};

}  // namespace octavo
