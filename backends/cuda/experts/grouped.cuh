// What the grouped products share.

#pragma once

#include "cuda/experts/kernels.h"
#include "cuda/panels/formats.cuh"
#include "cuda/panels/multiply.cuh"
#include "cuda/rowwise/activation.cuh"

namespace octavo::cuda {

template <typename Format>
inline constexpr int kMostChunkBytes = kPanelStrips * Format::kMostStripBytes;

template <typename Format>
__device__ int chunk_bytes(const GroupedProduct& product) {
  return kPanelStrips * Format::strip_bytes(product.stack.chunk);
}

// Where a warp's strip lies in a chunk.
template <typename Format>
__device__ int strip_at(const GroupedProduct& product, int warp) {
  return warp % kPanelStrips * Format::strip_bytes(product.stack.chunk);
}

// One tile of visits by a few neighbouring panels.
struct Task {
  int expert;
  int first_panel;
  int rows;  // 0 after the last task.
  const int32_t* visits;

  // -1 past the end. The L1 cache is passed by, since a product may read groups before it has waited.
  __device__ int visit(int row) const { return row < rows ? __ldcg(visits + row) : -1; }
};

constexpr int count_tasks(const GroupedProduct& product, int panels) {
  return product.groups.most_tiles * ceil_div(product.stack.panels(), panels);
}

// A group's tiles take the same panels at the same time, so that they come from memory once.
template <int Panels>
__device__ Task find_task(const GroupedProduct& product, int index) {
  const Groups& groups = product.groups;
  const int across = ceil_div(product.stack.panels(), Panels);
  if (index >= count_tasks(product, Panels)) return {};
  const int4 words = __ldcg(reinterpret_cast<const int4*>(groups.of_tile + index / across));
  const Group group = {words.x, words.y, words.z, words.w};
  if (group.size == 0) return {};
  const unsigned within = index - group.first_tile * across;
  const int first_row = within % group.tile_count * groups.tile_rows;
  return {.expert = group.expert,
          .first_panel = static_cast<int>(within / group.tile_count * Panels),
          .rows = min(groups.tile_rows, group.size - first_row),
          .visits = groups.visits + int64_t{group.expert} * groups.capacity + first_row};
}

// The part that each of `Threads` threads has in copying up to `Rows` rows of the input to shared memory.
template <int Rows, int Threads>
class Gather {
 public:
  __device__ Gather(const GroupedProduct& product, const Task& task) : depth_(product.stack.depth) {
    int visits[kTurns];
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) visits[turn] = task.visit(row(turn));
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const int64_t source = static_cast<unsigned>(visits[turn]) / product.ways;
      sources_[turn] = visits[turn] < 0 ? nullptr : static_cast<const uint16_t*>(product.in) + source * depth_;
    }
  }

  // Brings neighbouring slices, `stride` bytes apart. Past the end of K it writes zeros. Rows past the task's end keep
  // what they hold, and give unused sums.
  template <int Slices = 1>
  __device__ void fetch(uint32_t target, int first_slice, int stride = 0) const {
    const int octet = threadIdx.x % 8;
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      if (sources_[turn] == nullptr) break;
#pragma unroll
      for (int i = 0; i < Slices; ++i) {
        const int k = (first_slice + i) * kSliceDepth + 8 * octet;
        copy_async(target + i * stride + input_place(row(turn), octet), sources_[turn] + (k < depth_ ? k : 0),
                   k < depth_);
      }
    }
  }

 private:
  static constexpr int kTurns = Rows * 8 / Threads;

  __device__ static int row(int turn) { return (turn * Threads + threadIdx.x % Threads) / 8; }

  const uint16_t* sources_[kTurns];
  int depth_;
};

// Turns a warp's sums into outputs: for `Rows` rows of a task, and one strip in each of `Panels` neighbouring panels.
// It is made before the sums, so that its loads are done by then.
template <typename T, typename Format, int Rows, int Panels>
class Outlet {
 public:
  // As `multiply_chunk` leaves them.
  using Sums = float[Panels][Rows / 2];

  __device__ Outlet(const GroupedProduct& product, const Task& task, int first_panel)
      : first_strip_(first_panel * kPanelStrips + threadIdx.x / kWarpSize % kPanelStrips) {
    const int line = threadIdx.x % kWarpSize / 4;
#pragma unroll
    for (int j = 0; j < Rows / 8; ++j) visits_[j] = task.visit(8 * j + line);
    if (product.bias == nullptr) return;
    const T* bias = static_cast<const T*>(product.bias) + int64_t{task.expert} * product.stack.rows;
    for_each_strip(product, [&](int i, int strip) {
#pragma unroll
      for (int half = 0; half < 2; ++half) biases_[i][half] = bias[product.stack.row_at({strip, half, line})];
    });
  }

  __device__ void store(const GroupedProduct& product, const Sums& sums) const {
    const auto out = [&](int j) { return static_cast<T*>(product.out) + int64_t{visits_[j]} * product.out_width(); };
    for_each_strip(product, [&](int i, int strip) {
      const int place = 4 * strip + threadIdx.x % 4;
      const auto value = [&](int j, int half, int n) {
        return fmaf(sums[i][4 * j + 2 * half + n], Format::template kUnit<T>, to_float(biases_[i][half]));
      };
      if (product.gated()) {
#pragma unroll
        for (int j = 0; j < Rows / 8; ++j) {
          const uint32_t word = transpose_octet<T>(gate(value(j, 0, 0), value(j, 1, 0), product.limit),
                                                   gate(value(j, 0, 1), value(j, 1, 1), product.limit));
          if (visits_[j] >= 0) reinterpret_cast<uint32_t*>(out(j))[place] = word;
        }
      } else {
#pragma unroll
        for (int j = 0; j < Rows / 8; ++j) {
          const uint2 words = {transpose_octet<T>(value(j, 0, 0), value(j, 0, 1)),
                               transpose_octet<T>(value(j, 1, 0), value(j, 1, 1))};
          if (visits_[j] >= 0) reinterpret_cast<uint2*>(out(j))[place] = words;
        }
      }
    });
  }

 private:
  template <typename Visit>
  __device__ void for_each_strip(const GroupedProduct& product, const Visit& visit) const {
#pragma unroll
    for (int i = 0; i < Panels; ++i) {
      const int strip = first_strip_ + i * kPanelStrips;
      if (strip * kStripRows < product.stack.rows) visit(i, strip);
    }
  }

  __device__ static float gate(float g, float u, float limit) {
    constexpr float kClampedSlope = 1.702F;
    const bool clamps = limit > 0.0F;
    g = clamps ? fminf(g, limit) : g;
    u = clamps ? fminf(fmaxf(u, -limit), limit) + 1.0F : u;
    return times_sigmoid(g, (clamps ? kClampedSlope : 1.0F) * g) * u;
  }

  int first_strip_;
  int visits_[Rows / 8];
  T biases_[Panels][2] = {};
};

}  // namespace octavo::cuda
