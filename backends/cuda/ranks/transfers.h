#pragma once

#include <octavo/backend.h>

#include <optional>

#include "cuda/device.h"
#include "cuda/ranks/nccl.h"
#include "cuda/rowwise/rowwise.h"

namespace octavo::cuda {

// The ops of OctavoTransfer, all of which can be captured. NCCL only moves bytes: the order of its own sums would
// depend on their size, and so on the batch.
class Transfers {
 public:
  static uint64_t workspace_bytes(const OctavoProgram& program);

  // Waits for the other ranks, if there are any.
  Transfers(const Device& device, const Queue& queue, const OctavoProgram& program);

  void sum(const Queue& queue, const Rows& out, const void* in) const;
  void join(const Queue& queue, const Rows& out, const void* in, int in_width) const;
  void send(const Queue& queue, const Rows& in) const;
  // It starts only when earlier kernels have ended, as `embed` does in the first stage.
  void receive(const Queue& queue, const Rows& out) const;

 private:
  void connect_stage();
  void connect_pipeline();
  void warm_up(const Queue& queue, size_t bytes) const;

  OctavoPeers peers_ = {.ranks = 1, .stages = 1};
  DeviceBuffer<std::byte> parts_;
  std::optional<Communicator> stage_;
  std::optional<Communicator> pipeline_;  // This rank of every stage.
};

}  // namespace octavo::cuda
