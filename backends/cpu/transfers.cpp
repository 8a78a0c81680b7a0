#include "cpu/transfers.h"

#include <algorithm>

#include "common/arithmetic.h"

namespace octavo::cpu {
namespace {

// Floats that a thread takes at a time.
constexpr int kRun = 4096;

}  // namespace

Transfers::Transfers(Device& device, const OctavoPeers* peers)
    : device_(device), peers_(peers), parts_(peers == nullptr ? 0 : peers->ranks) {}

template <typename Use>
void Transfers::exchange(std::span<const float> in, const Use& use) {
  const size_t most = peers_->outbox_bytes / sizeof(float);
  for (size_t first = 0; first < in.size(); first += most) {
    const auto count = static_cast<int>(std::min(most, in.size() - first));
    const auto for_runs = [&](const auto& body) {
      device_.pool().for_rows(backend::ceil_div(count, kRun), kRun,
                              [&](int run) { body(run * kRun, std::min(kRun, count - run * kRun)); });
    };
    auto* const outbox = static_cast<float*>(peers_->outbox(peers_->context));
    for_runs([&](int offset, int size) { std::copy_n(&in[first + offset], size, outbox + offset); });
    peers_->exchange(peers_->context, count * sizeof(float), parts_.data());
    for_runs([&](int offset, int size) { use(first + offset, size, offset); });
  }
}

void Transfers::sum(std::span<const float> in, float* out) {
  exchange(in, [&](size_t first, int count, int offset) {
    const float* sum = part(0) + offset;
    if (peers_->ranks == 1) std::copy_n(sum, count, out + first);
    for (int rank = 1; rank < peers_->ranks; ++rank, sum = out + first) {
      device_.kernels().blend(sum, 1, part(rank) + offset, 1, count, out + first);
    }
  });
}

void Transfers::join(std::span<const float> in, int in_width, float* out, int out_width) {
  exchange(in, [&](size_t first, int count, int offset) {
    for (int done = 0, size = 0; done < count; done += size) {
      const size_t row = (first + done) / in_width;
      const auto column = static_cast<int>((first + done) % in_width);
      size = std::min(count - done, in_width - column);
      for (int rank = 0, at = column; rank < peers_->ranks && at < out_width; ++rank, at += in_width) {
        std::copy_n(part(rank) + offset + done, std::min(size, out_width - at), out + row * out_width + at);
      }
    }
  });
}

void Transfers::send(std::span<const float> in) const { peers_->send(peers_->context, in.data(), in.size_bytes()); }

void Transfers::receive(std::span<float> out) const { peers_->receive(peers_->context, out.data(), out.size_bytes()); }

}  // namespace octavo::cpu
