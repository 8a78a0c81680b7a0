#include "ascend/transfers.h"

#include <algorithm>
#include <cstring>

namespace octavo::ascend {
namespace {

void take_from_first_rank(const OctavoPeers& peers, std::span<char> bytes) {
  std::vector<const void*> parts(peers.ranks);
  for (size_t first = 0; first < bytes.size(); first += peers.outbox_bytes) {
    const size_t count = std::min(peers.outbox_bytes, bytes.size() - first);
    std::memcpy(peers.outbox(peers.context), &bytes[first], count);
    peers.exchange(peers.context, count, parts.data());
    std::memcpy(&bytes[first], parts.front(), count);
  }
}

}  // namespace

Transfers::Transfers(const Resources& resources, const OctavoPeers* peers) : resources_(resources), peers_(peers) {
  if (peers == nullptr || peers->ranks == 1) return;
  const Hccl& hccl = hccl_.emplace();
  HcclRootInfo root = {};
  if (peers->rank == 0) resources.cann.check(hccl.HcclGetRootInfo(&root), "HcclGetRootInfo");
  take_from_first_rank(*peers, root.internal);
  HcclComm communicator = nullptr;
  resources.cann.check(hccl.HcclCommInitRootInfo(peers->ranks, &root, peers->rank, &communicator),
                       "HcclCommInitRootInfo");
  communicator_ = {communicator, hccl.HcclCommDestroy};
}

Tensor Transfers::gather(const Tensor& in) {
  if (!communicator_) return in.split(0, in.shape[0]);
  Tensor parts = resources_.scratch.take(in.dtype, {peers_->ranks, in.shape[0], in.shape[1]});
  resources_.cann.check(hccl_->HcclAllGather(in.data(), parts.data(), in.bytes(), HCCL_DATA_TYPE_INT8,
                                             communicator_.get(), resources_.stream.handle()),
                        "HcclAllGather");
  return parts;
}

// HCCL's own sum would round in 16 bits, and in an order of its choice.
void Transfers::sum(const Tensor& in, const Tensor& out) {
  const Tensor parts = gather(in), total = resources_.scratch.take(ACL_FLOAT, in.shape);
  resources_.stream.copy(total, parts[0]);
  for (int rank = 1; rank < parts.shape[0]; ++rank) resources_.stream.add(total, parts[rank], total);
  resources_.stream.copy(out, total);
}

void Transfers::join(const Tensor& in, const Tensor& out) {
  const Tensor parts = gather(in);
  for (int64_t rank = 0, first = 0; first < out.shape[1]; ++rank, first += in.shape[1]) {
    const int64_t count = std::min(in.shape[1], out.shape[1] - first);
    resources_.stream.copy(out.slice(1, first, count), parts[rank].slice(1, 0, count));
  }
}

void Transfers::send(const Tensor& in) {
  resources_.stream.synchronize();
  parcel_.resize(in.bytes());
  download(resources_.cann, parcel_.data(), in);
  peers_->send(peers_->context, parcel_.data(), parcel_.size());
}

void Transfers::receive(const Tensor& out) {
  parcel_.resize(out.bytes());
  peers_->receive(peers_->context, parcel_.data(), parcel_.size());
  resources_.stream.synchronize();
  upload(resources_.cann, out, parcel_.data());
}

}  // namespace octavo::ascend
