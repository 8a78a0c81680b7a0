#include "cuda/ranks/transfers.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "common/program.h"
#include "cuda/ranks/kernels.h"

namespace octavo::cuda {
namespace {

constexpr size_t kElementBytes = 2;
// About what NCCL takes for its buffers and kernels.
constexpr uint64_t kNcclBytes = uint64_t{512} << 20;
// About what a fast link moves in the time that a second collective takes to start.
constexpr size_t kLeastSavedBytes = size_t{1} << 20;

size_t bytes_of(const Rows& rows) { return kElementBytes * rows.count * rows.width; }

// A small sum is quickest if each rank gets all parts. For a large one each adds up a slice, and the slices are then
// gathered: a rank receives less than twice the value, however many there are. The additions are the same.
bool sums_in_slices(size_t bytes, int width, int ranks) {
  return ranks > 2 && bytes * (ranks - 2) > kLeastSavedBytes && width % (8 * ranks) == 0;
}

size_t parts_bytes(const OctavoProgram& program) {
  const int ranks = program.peers->ranks;
  size_t most = 3 * kLeastSavedBytes;  // What three ranks gather, before they turn to slices.
  for (const OctavoOp* op : backend::ops_of(program)) {
    if (op->kind != OCTAVO_OP_SUM && op->kind != OCTAVO_OP_JOIN) continue;
    const OctavoValue& in = program.values[op->transfer.in];
    const size_t rows = in.rows == OCTAVO_ROWS_TOKENS ? program.limits.tokens : program.limits.outputs;
    const size_t bytes = rows * in.width * (op->kind == OCTAVO_OP_SUM ? kElementBytes : sizeof(float));
    most = std::max(most, op->kind == OCTAVO_OP_SUM && sums_in_slices(bytes, in.width, ranks) ? bytes : ranks * bytes);
  }
  return most;
}

// NCCL takes its settings from the environment alone, where the user's own come first.
void set_nccl_defaults(const Device& device, const OctavoPeers& peers) {
  if (device.local_ranks() == peers.ranks * peers.stages) setenv("NCCL_SOCKET_IFNAME", "lo", 0);
  if (!device.is_crowded()) return;
  // It refuses two ranks on one GPU, unless it takes them for different hosts.
  setenv("NCCL_HOSTID", ("octavo-" + std::to_string(std::random_device()())).c_str(), 1);
  setenv("NCCL_IB_DISABLE", "1", 0);
}

}  // namespace

uint64_t Transfers::workspace_bytes(const OctavoProgram& program) {
  return program.peers == nullptr ? 0 : parts_bytes(program) + kNcclBytes;
}

Transfers::Transfers(const Device& device, const Queue& queue, const OctavoProgram& program) {
  if (program.peers == nullptr) return;
  peers_ = *program.peers;
  parts_ = allocate_zeros<std::byte>(parts_bytes(program));
  set_nccl_defaults(device, peers_);
  if (peers_.ranks > 1) connect_stage();
  if (peers_.stages > 1) connect_pipeline();
  warm_up(queue, parts_bytes(program));
}

void Transfers::connect_stage() {
  Communicator::Id id = peers_.rank == 0 ? Communicator::make_id() : Communicator::Id{};
  std::memcpy(peers_.outbox(peers_.context), &id, sizeof id);
  std::vector<const void*> ids(peers_.ranks);
  peers_.exchange(peers_.context, sizeof id, ids.data());
  std::memcpy(&id, ids.front(), sizeof id);
  stage_.emplace(id, peers_.rank, peers_.ranks);
}

void Transfers::connect_pipeline() {
  Communicator::Id id = peers_.stage == 0 ? Communicator::make_id() : Communicator::Id{};
  if (peers_.stage > 0) peers_.receive(peers_.context, &id, sizeof id);
  if (peers_.stage + 1 < peers_.stages) peers_.send(peers_.context, &id, sizeof id);
  pipeline_.emplace(id, peers_.stage, peers_.stages);
}

// NCCL connects ranks when it first needs to. That takes memory, so it must come before the cache does.
void Transfers::warm_up(const Queue& queue, size_t bytes) const {
  std::byte* const parts = parts_.get();
  if (stage_) {
    const size_t half_part = bytes / (2 * peers_.ranks) / 16 * 16;
    for (const size_t part : {size_t{16}, 2 * half_part}) {
      stage_->gather(queue.stream, parts + peers_.rank * part, parts, part);
    }
    if (peers_.ranks > 2) stage_->deal(queue.stream, parts, parts + peers_.ranks * half_part, half_part);
  }
  const Rows some = {OCTAVO_BF16, 1, 8, parts};
  if (peers_.stage > 0) receive(queue, some);
  if (peers_.stage + 1 < peers_.stages) send(queue, some);
  check(cudaStreamSynchronize(queue.stream), "reach the other ranks");
}

void Transfers::sum(const Queue& queue, const Rows& out, const void* in) const {
  const size_t bytes = bytes_of(out);
  if (!sums_in_slices(bytes, out.width, peers_.ranks)) {
    stage_->gather(queue.stream, in, parts_.get(), bytes);
    sum_parts(queue, out.dtype, out.data, parts_.get(), bytes / kElementBytes, peers_.ranks);
    return;
  }
  const size_t slice_bytes = bytes / peers_.ranks;
  std::byte* const slice = static_cast<std::byte*>(out.data) + peers_.rank * slice_bytes;
  stage_->deal(queue.stream, in, parts_.get(), slice_bytes);
  sum_parts(queue, out.dtype, slice, parts_.get(), slice_bytes / kElementBytes, peers_.ranks);
  stage_->gather(queue.stream, slice, out.data, slice_bytes);
}

void Transfers::join(const Queue& queue, const Rows& out, const void* in, int in_width) const {
  stage_->gather(queue.stream, in, parts_.get(), sizeof(float) * out.count * in_width);
  join_parts(queue, out, reinterpret_cast<const float*>(parts_.get()), in_width);
}

void Transfers::send(const Queue& queue, const Rows& in) const {
  pipeline_->send(queue.stream, in.data, bytes_of(in), peers_.stage + 1);
}

void Transfers::receive(const Queue& queue, const Rows& out) const {
  pipeline_->receive(queue.stream, out.data, bytes_of(out), peers_.stage - 1);
}

}  // namespace octavo::cuda
