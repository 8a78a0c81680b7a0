#include "cuda/weights.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <future>
#include <optional>
#include <span>

#include "common/program.h"
#include "common/weight_bytes.h"
#include "cuda/linear/rounded_operands.h"
#include "cuda/packed/packed.h"

namespace octavo::cuda {
namespace {

constexpr size_t kAlignment = 1024;
// Pinning takes half a second for a gigabyte, so the buffers are small and used over and over.
constexpr size_t kPieceBytes = size_t{2} << 20;
// These fill a PCIe link from the page cache.
constexpr int kMaxThreads = 16;

using backend::row_bytes;

// For each weight, its shape if it lies in panels.
std::vector<std::optional<Stack>> find_stacks(const OctavoProgram& program) {
  std::vector<std::optional<Stack>> stacks(program.weight_count);
  for (int32_t index = 0; index < program.weight_count; ++index) {
    if (is_packed(program.weights[index])) stacks[index] = Stack::of_linear(program.weights[index]);
  }
  for (const OctavoOp* op : backend::ops_of(program)) {
    if (op->kind != OCTAVO_OP_EXPERTS) continue;
    stacks[op->experts.up] = Stack::of_experts(program.weights[op->experts.up], op->experts, true);
    stacks[op->experts.down] = Stack::of_experts(program.weights[op->experts.down], op->experts, false);
  }
  return stacks;
}

// Where each weight starts, and then where the last ends.
std::vector<size_t> find_offsets(const OctavoProgram& program) {
  std::vector<size_t> offsets = {0};
  for (const std::optional<Stack>& stack : find_stacks(program)) {
    const OctavoWeight& weight = program.weights[offsets.size() - 1];
    const size_t bytes = rounds_input(weight) ? rounded_weight_bytes(weight) : weight.rows * row_bytes(weight);
    offsets.push_back(offsets.back() + round_up(stack ? stack->bytes() : bytes, kAlignment));
  }
  return offsets;
}

struct Piece {
  int32_t weight;
  int32_t first_row;
  int32_t row_count;
  size_t bytes;
  std::byte* target;  // Of the whole weight, if it has a stack or rounds its input.
  std::optional<Stack> stack;
};

// Takes pieces until none is left, reading one into a buffer while the one before is copied out of the other.
// Rows that are rearranged stop at `landing`, on the device, on the way to their places.
void upload_pieces(const OctavoProgram& program, std::span<const Piece> pieces, std::atomic<size_t>& next,
                   std::span<std::byte> buffers, std::byte* landing) {
  const Stream stream = make_stream();
  const std::array copied = {make_event(), make_event()};
  for (size_t turn = 0, index = next++; index < pieces.size(); turn ^= 1, index = next++) {
    const Piece& piece = pieces[index];
    std::byte* buffer = buffers.data() + turn * buffers.size() / 2;
    check(cudaEventSynchronize(copied[turn].get()), "upload a weight");
    program.read_weight(program.reader, piece.weight, piece.first_row, piece.row_count, buffer);
    const OctavoWeight& weight = program.weights[piece.weight];
    std::byte* target = piece.stack || rounds_input(weight) ? landing : piece.target;
    check(cudaMemcpyAsync(target, buffer, piece.bytes, cudaMemcpyHostToDevice, stream.get()), "upload a weight");
    check(cudaEventRecord(copied[turn].get(), stream.get()), "upload a weight");
    if (piece.stack) {
      const SourceRows rows = {reinterpret_cast<const uint8_t*>(landing), weight.format,
                               octavo_row_layout(weight.format, weight.dtype, weight.columns), piece.first_row,
                               piece.row_count};
      arrange_rows(stream.get(), program.dtype, *piece.stack, piece.target, rows);
    } else if (rounds_input(weight)) {
      arrange_rounded_rows(stream.get(), weight, piece.target, landing, piece.first_row, piece.row_count);
    }
  }
  check(cudaStreamSynchronize(stream.get()), "upload a weight");
}

}  // namespace

Weights::Weights(const OctavoProgram& program)
    : offsets_(find_offsets(program)), memory_(allocate<std::byte>(offsets_.back())) {}

size_t Weights::bytes(const OctavoProgram& program) { return find_offsets(program).back(); }

void Weights::upload(const Device& device, const OctavoProgram& program) {
  const std::vector<std::optional<Stack>> stacks = find_stacks(program);
  std::vector<Piece> pieces;
  size_t buffer_bytes = 0;
  for (int32_t index = 0; index < program.weight_count; ++index) {
    const OctavoWeight& weight = program.weights[index];
    const size_t stride = row_bytes(weight);
    const auto piece_rows = static_cast<int32_t>(std::max<size_t>(1, kPieceBytes / stride));
    for (int32_t row = 0; row < weight.rows; row += piece_rows) {
      const int32_t rows = std::min(piece_rows, weight.rows - row);
      std::byte* target = memory_.get() + offsets_[index] + (stacks[index] || rounds_input(weight) ? 0 : row * stride);
      pieces.push_back({index, row, rows, rows * stride, target, stacks[index]});
      buffer_bytes = std::max(buffer_bytes, round_up(rows * stride, kAlignment));
    }
  }

  const size_t thread_count = std::min<size_t>(std::min(device.host_threads(), kMaxThreads), pieces.size());
  const PinnedBuffer<std::byte> buffers = allocate_pinned<std::byte>(thread_count * 2 * buffer_bytes);
  const DeviceBuffer<std::byte> landings = allocate<std::byte>(thread_count * buffer_bytes);
  std::atomic<size_t> next = 0;
  std::vector<std::future<void>> threads(thread_count);
  for (size_t i = 0; i < thread_count; ++i) {
    threads[i] = std::async(std::launch::async, [&, i] {
      device.bind();
      upload_pieces(program, pieces, next, {buffers.get() + i * 2 * buffer_bytes, 2 * buffer_bytes},
                    landings.get() + i * buffer_bytes);
    });
  }
  for (std::future<void>& thread : threads) thread.get();
}

}  // namespace octavo::cuda
