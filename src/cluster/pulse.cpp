#include "cluster/pulse.h"

#include <chrono>
#include <utility>

#include "cluster/wire.h"

namespace octavo {
namespace {

// Silence is counted in the listener's own beats, so that a job may be suspended as a whole.
constexpr std::chrono::milliseconds kBeat(100);
constexpr int kBeatsUntilLost = 35;

enum class Word : uint8_t { kAlive, kFault, kFarewell };

}  // namespace

Pulse::Pulse(Mpi& mpi, std::function<void(const Fault&)> on_fault) : on_fault_(std::move(on_fault)) {
  for (int rank = 0; rank < mpi.size(); ++rank) {
    if ((rank == 0) != (mpi.rank() == 0)) partners_.push_back({MpiChannel(mpi, rank, kPulseTag, kPulseTag)});
  }
  thread_ = std::thread([this] { run(); });
}

void Pulse::report(const Fault& fault) {
  const std::lock_guard lock(mutex_);
  for (Partner& partner : partners_) partner.channel.send(wire::encode(Word::kFault, fault));
}

void Pulse::end() {
  {
    const std::lock_guard lock(mutex_);
    for (Partner& partner : partners_) partner.channel.send(wire::encode(Word::kFarewell));
    is_ending_ = true;
  }
  thread_.join();
}

void Pulse::run() {
  for (bool is_needed = true; is_needed;) {
    std::this_thread::sleep_for(kBeat);
    const std::lock_guard lock(mutex_);
    try {
      is_needed = beat();
    } catch (const DeviceError& error) {
      on_fault_({.message = error.what()});
    }
  }
}

bool Pulse::beat() {
  bool is_over = is_ending_;
  for (Partner& partner : partners_) {
    listen(partner);
    const bool has_sent_all = partner.channel.flush();
    if (has_sent_all && !is_ending_) partner.channel.send(wire::encode(Word::kAlive));
    is_over = is_over && has_sent_all && partner.has_left;
  }
  return !is_over;
}

void Pulse::listen(Partner& partner) {
  if (partner.has_left) return;
  ++partner.missed_beats;
  while (const std::optional<std::string> message = partner.channel.receive()) {
    partner.missed_beats = 0;
    wire::Reader reader(*message);
    const auto word = reader.take<Word>();
    if (word == Word::kFault) on_fault_(reader.take<Fault>());
    if (word == Word::kFarewell) partner.has_left = true;
  }
  if (partner.missed_beats >= kBeatsUntilLost) throw lost_rank(partner.channel.partner(), "it no longer answers");
}

}  // namespace octavo
