#pragma once

#include <octavo/backend.h>

#include <span>
#include <vector>

#include "cpu/device.h"

namespace octavo::cpu {

// The ops of OctavoTransfer, on whole values. What exceeds an outbox goes in several rounds.
class Transfers {
 public:
  Transfers(Device& device, const OctavoPeers* peers);

  void sum(std::span<const float> in, float* out);
  void join(std::span<const float> in, int in_width, float* out, int out_width);
  void send(std::span<const float> in) const;
  void receive(std::span<float> out) const;

 private:
  // Calls use(first, count, offset) on the threads, for runs of `in` that lie at `offset` in every part.
  template <typename Use>
  void exchange(std::span<const float> in, const Use& use);
  const float* part(int rank) const { return static_cast<const float*>(parts_[rank]); }

  Device& device_;
  const OctavoPeers* peers_;
  std::vector<const void*> parts_;
};

}  // namespace octavo::cpu
