#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "ascend/resources.h"

namespace octavo::ascend {

// The ops of OctavoTransfer. HCCL moves a stage's parts, and values pass from stage to stage through the host.
class Transfers {
 public:
  // Waits for the stage's other ranks.
  Transfers(const Resources& resources, const OctavoPeers* peers);

  void sum(const Tensor& in, const Tensor& out);
  void join(const Tensor& in, const Tensor& out);
  // These two wait for the stream.
  void send(const Tensor& in);
  void receive(const Tensor& out);

 private:
  // [ranks, rows, columns]
  Tensor gather(const Tensor& in);

  Resources resources_;
  const OctavoPeers* peers_;
  std::optional<Hccl> hccl_;
  std::unique_ptr<void, HcclResult (*)(HcclComm)> communicator_{nullptr, nullptr};
  std::vector<std::byte> parcel_;
};

}  // namespace octavo::ascend
