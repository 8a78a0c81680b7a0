#pragma once

#include <cstddef>
#include <cstdint>

#include "step/place.h"

namespace octavo {

// OctavoPeers' functions for ranks on one host, in a file that all map. A rank that waits spins
// briefly and then sleeps.
class SharedMemory {
 public:
  // Small enough to stay in a cache between its writing and its reading.
  static constexpr size_t kOutboxBytes = size_t{1} << 20;

  // The size of the file, which must start as zeros.
  static size_t bytes(int ranks);

  SharedMemory(int file, const Place& place);
  ~SharedMemory();
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;

  void* outbox();
  void exchange(size_t bytes, const void** parts);
  void send(const void* data, size_t bytes);
  void receive(void* data, size_t bytes);

 private:
  struct Desk;

  Place place_;
  bool spins_;   // Not if that would keep another rank from its CPU.
  Desk* desks_;  // One for each rank.
  uint32_t round_ = 0;
};

}  // namespace octavo
