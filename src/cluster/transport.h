// How messages and values travel. The engine's process coordinates: it talks with each rank, and
// the ranks pass values among themselves. Any lost rank ends them all.

#pragma once

#include <octavo/backend.h>

#include <memory>
#include <string>

#include "cluster/fault.h"
#include "step/place.h"

namespace octavo {

// The coordinator's end, for one thread at a time. The ranks do not outlive it.
class Ranks {
 public:
  virtual ~Ranks() = default;

  // Never blocks, since the rank may itself be waiting to be read. What is left to send goes during `receive`.
  virtual void send(int rank, std::shared_ptr<const std::string> message) = 0;
  // Throws the alarm's fault as soon as it has rung.
  virtual std::string receive(int rank) = 0;

  // For any thread. It rings the alarm, and ends the ranks.
  virtual void abandon(const Fault& fault) { alarm_.ring(fault); }

  // It rings when any rank is lost, even while nobody calls `receive`.
  Alarm& alarm() { return alarm_; }

 private:
  Alarm alarm_;
};

// A rank's end. When the coordinator has gone, the process ends.
class Link {
 public:
  virtual ~Link() = default;

  virtual const Place& place() const = 0;
  virtual const OctavoPeers& peers() const = 0;

  // It takes no CPU time to speak of while it waits.
  virtual std::string receive() = 0;
  virtual void send(const std::string& message) = 0;
  // Rings the coordinator's alarm, after which the process ends.
  [[noreturn]] virtual void fail(const Fault& fault) = 0;
};

// OctavoPeers for a class that has its functions as methods, and `kOutboxBytes`.
template <typename Mover>
OctavoPeers peers_of(const Place& place, Mover& mover) {
  return {
      .size = sizeof(OctavoPeers),
      .rank = place.tensor_rank(),
      .ranks = place.tensor_ranks,
      .stage = place.stage(),
      .stages = place.stages,
      .context = &mover,
      .outbox_bytes = Mover::kOutboxBytes,
      .outbox = [](void* self) -> void* { return static_cast<Mover*>(self)->outbox(); },
      .exchange = [](void* self, size_t bytes,
                     const void** parts) { static_cast<Mover*>(self)->exchange(bytes, parts); },
      .send = [](void* self, const void* data, size_t bytes) { static_cast<Mover*>(self)->send(data, bytes); },
      .receive = [](void* self, void* data, size_t bytes) { static_cast<Mover*>(self)->receive(data, bytes); },
  };
}

}  // namespace octavo
