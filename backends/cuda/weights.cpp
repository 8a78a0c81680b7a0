#include "cuda/weights.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <future>
#include <span>

#include "common/weight_bytes.h"

namespace octavo::cuda {
namespace {

constexpr size_t kAlignment = 1024;
// Pinning takes half a second for a gigabyte, so the buffers are small and used over and over.
constexpr size_t kPieceBytes = size_t{2} << 20;
// These fill a PCIe link from the page cache.
constexpr int kMaxThreads = 16;

using backend::row_bytes;

struct Piece {
  int32_t weight;
  int32_t first_row;
  int32_t row_count;
  size_t bytes;
  std::byte* target;
};

// Takes pieces until none is left, reading one into a buffer while the one before is copied out of the other.
void upload_pieces(const OctavoProgram& program, std::span<const Piece> pieces, std::atomic<size_t>& next,
                   std::span<std::byte> buffers) {
  const Stream stream = make_stream();
  const std::array copied = {make_event(), make_event()};
  for (size_t turn = 0, index = next++; index < pieces.size(); turn ^= 1, index = next++) {
    const Piece& piece = pieces[index];
    std::byte* buffer = buffers.data() + turn * buffers.size() / 2;
    check(cudaEventSynchronize(copied[turn].get()), "upload a weight");
    program.read_weight(program.reader, piece.weight, piece.first_row, piece.row_count, buffer);
    check(cudaMemcpyAsync(piece.target, buffer, piece.bytes, cudaMemcpyHostToDevice, stream.get()), "upload a weight");
    check(cudaEventRecord(copied[turn].get(), stream.get()), "upload a weight");
  }
  check(cudaStreamSynchronize(stream.get()), "upload a weight");
}

}  // namespace

Weights::Weights(const OctavoProgram& program) {
  size_t bytes = 0;
  for (const OctavoWeight& weight : std::span(program.weights, program.weight_count)) {
    offsets_.push_back(bytes);
    bytes += round_up(weight.rows * row_bytes(weight), kAlignment);
  }
  memory_ = allocate<std::byte>(bytes);
}

void Weights::upload(const Device& device, const OctavoProgram& program) {
  std::vector<Piece> pieces;
  size_t buffer_bytes = 0;
  for (int32_t index = 0; index < program.weight_count; ++index) {
    const OctavoWeight& weight = program.weights[index];
    const size_t stride = row_bytes(weight);
    const auto piece_rows = static_cast<int32_t>(std::max<size_t>(1, kPieceBytes / stride));
    for (int32_t row = 0; row < weight.rows; row += piece_rows) {
      const int32_t rows = std::min(piece_rows, weight.rows - row);
      pieces.push_back({index, row, rows, rows * stride, memory_.get() + offsets_[index] + row * stride});
      buffer_bytes = std::max(buffer_bytes, round_up(rows * stride, kAlignment));
    }
  }

  const size_t thread_count = std::min<size_t>(std::min(device.host_threads(), kMaxThreads), pieces.size());
  const PinnedBuffer<std::byte> buffers = allocate_pinned<std::byte>(thread_count * 2 * buffer_bytes);
  std::atomic<size_t> next = 0;
  std::vector<std::future<void>> threads(thread_count);
  for (size_t i = 0; i < thread_count; ++i) {
    threads[i] = std::async(std::launch::async, [&, i] {
      device.bind();
      upload_pieces(program, pieces, next, {buffers.get() + i * 2 * buffer_bytes, 2 * buffer_bytes});
    });
  }
  for (std::future<void>& thread : threads) thread.get();
}

}  // namespace octavo::cuda
