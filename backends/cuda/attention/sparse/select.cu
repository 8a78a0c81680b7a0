// From a head's scores to what each of its tiles sees. Nothing is sorted: a cut is found by histograms.

#include "cuda/attention/sparse/reach.cuh"
#include "cuda/support/launch.cuh"

namespace octavo::cuda::attention {
namespace {

constexpr int kHeadThreads = 1024;
constexpr int kTileThreads = 256;
constexpr int kDigitBits = 8;
constexpr int kDigits = 1 << kDigitBits;

// All but the kernels are for a whole block to call.

// The largest x such that the scores of x or more reach `target`, in number or in sum; or else 0.
__device__ uint32_t find_cut(const uint32_t* scores, int count, bool by_sum, uint32_t target) {
  __shared__ uint32_t bins[kDigits], found, left;
  uint32_t cut = 0;
  for (int shift = 32 - kDigitBits; shift >= 0; shift -= kDigitBits) {
    if (threadIdx.x < kDigits) bins[threadIdx.x] = 0;
    __syncthreads();
#pragma unroll 8
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
      // Digit 0 is what remains, and would be the crowded bin.
      const uint32_t score = scores[i], digit = (score ^ cut) >> shift;
      if (digit > 0 && digit < kDigits) atomicAdd(&bins[digit], by_sum ? score : 1);
    }
    __syncthreads();
    if (threadIdx.x == 0) {
      uint32_t digit = kDigits - 1;
      for (; digit > 0 && bins[digit] < target; --digit) target -= bins[digit];
      found = digit, left = target;
    }
    __syncthreads();
    cut |= found << shift;
    target = left;
  }
  return cut;
}

// These two give the least score to keep.

__device__ int64_t least_by_count(const uint32_t* scores, int count, int kept) {
  return kept >= count ? 0 : int64_t{find_cut(scores, count, false, kept + 1)} + 1;
}

__device__ int64_t least_by_mass(const uint32_t* scores, int count, float share) {
  __shared__ uint32_t total;
  if (threadIdx.x == 0) total = 0;
  __syncthreads();
  uint32_t sum = 0;
#pragma unroll 8
  for (int i = threadIdx.x; i < count; i += blockDim.x) sum += scores[i];
  atomicAdd(&total, sum);
  __syncthreads();
  const uint32_t loss = (1 - share) * (OCTAVO_SPARSE_PROBES * kWholeWeight);
  return total <= loss ? int64_t{1} << 32 : find_cut(scores, count, true, total - loss);
}

// Writes the numbers from `first` to before `end` that are kept, in order, and returns how many there are.
template <typename IsKept>
__device__ int list_kept(int first, int end, const IsKept& is_kept, int32_t* out) {
  __shared__ int counts[kHeadThreads / kWarpSize];
  const int warps = blockDim.x / kWarpSize, warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
  const int turns = ceil_div(end - first, warps * kWarpSize);
  const auto walk = [&](int place, bool writes) {
#pragma unroll 8
    for (int turn = 0; turn < turns; ++turn) {
      const int number = first + (warp * turns + turn) * kWarpSize + lane;
      const unsigned kept = __ballot_sync(kAllLanes, number < end && is_kept(number));
      if (writes && (kept >> lane & 1)) out[place + __popc(kept & ((1U << lane) - 1))] = number;
      place += __popc(kept);
    }
    return place;
  };
  const int own = walk(0, false);
  if (lane == 0) counts[warp] = own;
  __syncthreads();
  walk(__reduce_add_sync(kAllLanes, lane < warp ? counts[lane] : 0), true);
  return __reduce_add_sync(kAllLanes, lane < warps ? counts[lane] : 0);
}

// Which columns or diagonals a head keeps.
struct Lines {
  const uint32_t* scores;
  int always;
  int64_t least;

  __device__ Lines(const SparseProblem& problem, int head, bool are_diagonals) {
    const OctavoPattern& pattern = problem.index.patterns[head];
    const int budget = are_diagonals ? pattern.diagonals : pattern.columns;
    if (pattern.kind == OCTAVO_A_SHAPE) {
      scores = nullptr, always = budget;
      return;
    }
    scores = problem.index.scores[head] + (are_diagonals ? problem.padded_end() : 0);
    always = are_diagonals ? OCTAVO_KEPT_DIAGONALS : OCTAVO_KEPT_COLUMNS;
    const bool is_by_mass = pattern.kind == OCTAVO_BY_MASS;
    least = is_by_mass ? least_by_mass(scores, problem.end, pattern.share) : 0;
    if (is_by_mass && are_diagonals) return;
    least = std::max(least, least_by_count(scores + always, problem.end - always, max(budget, always) - always));
  }

  __device__ bool operator()(int index) const {
    return index < always || (scores != nullptr && scores[index] >= least);
  }
};

// A block for each head's columns, and one for its diagonals.
__global__ void __launch_bounds__(kHeadThreads) select_kernel(const __grid_constant__ SparseProblem problem) {
  await_earlier_kernels();
  const SparseIndex& index = problem.index;
  const int head = blockIdx.x;
  Counts& counts = index.head_counts[head];
  if (index.patterns[head].kind == OCTAVO_BLOCK_SPARSE) {
    counts = {};
    return;
  }
  const Lines lines(problem, head, blockIdx.y == 1);
  if (blockIdx.y == 0) {
    counts.columns = list_kept(0, problem.end, lines, index.columns[head]);
    return;
  }
  uint8_t* const is_covered = index.is_covered[head];
  const int distances = problem.padded_end() / kBlockKeys + 1;
  for (int distance = threadIdx.x; distance < distances; distance += kHeadThreads) is_covered[distance] = 0;
  __syncthreads();
#pragma unroll 4
  for (int diagonal = threadIdx.x; diagonal < problem.end; diagonal += kHeadThreads) {
    if (!lines(diagonal)) continue;
    const int nearest = max(diagonal / kBlockKeys - (kTileBlocks - 1), 0);
    for (int distance = nearest; distance <= ceil_div(diagonal, kBlockKeys); ++distance) is_covered[distance] = 1;
  }
  __syncthreads();
  counts.distances = list_kept(1, distances, [&](int distance) { return is_covered[distance]; }, index.distances[head]);
}

// A block for each block of copies of each head.
__global__ void __launch_bounds__(kTileThreads) copy_kernel(const __grid_constant__ SparseProblem problem) {
  await_earlier_kernels();
  const SparseIndex& index = problem.index;
  const int head = blockIdx.y, first = blockIdx.x * kBlockKeys, count = index.head_counts[head].columns;
  if (first >= round_up(count, OCTAVO_SPARSE_TILE)) return;
  const int width = padded_width(problem.layer.head_dim), bytes = block_bytes(width, problem.layer.fp8);
  const auto offset = [&](int key, int chunk) {
    return problem.layer.fp8 ? narrow_chunk_offset(width, key, chunk) : chunk_offset(width, key, chunk);
  };
  constexpr int kKeyThreads = kTileThreads / kBlockKeys;
  const int key = threadIdx.x / kKeyThreads, column = index.columns[head][min(first + key, count - 1)];
  const std::byte* source = find_block(problem, head, column / kBlockKeys);
  std::byte* target = index.copies[head] + size_t{blockIdx.x} * problem.layer.block_stride;
  for (int chunk = threadIdx.x % kKeyThreads; chunk < bytes / kBlockKeys / 16; chunk += kKeyThreads) {
    for (const int start : {0, bytes}) {
      *reinterpret_cast<uint4*>(target + start + offset(key, chunk)) =
          *reinterpret_cast<const uint4*>(source + start + offset(column % kBlockKeys, chunk));
    }
  }
}

__device__ int count_below(const int32_t* rising, int count, int limit) {
  int low = 0;
  for (int high = count; low < high;) {
    const int middle = (low + high) / 2;
    rising[middle] < limit ? low = middle + 1 : high = middle;
  }
  return low;
}

__device__ int list_best_blocks(const SparseProblem& problem, int head, int tile) {
  const OctavoPattern& pattern = problem.index.patterns[head];
  const uint32_t* scores = problem.index.scores[head] + size_t{1} * tile * problem.pooled_count();
  const int own = problem.tile_begin(tile) / kBlockKeys;
  const int64_t least = least_by_count(scores, own / kPooledBlocks, pattern.blocks);
  return list_kept(
      1, own + 1, [&](int distance) { return scores[(own - distance) / kPooledBlocks] >= least; },
      problem.index.distances[head] + problem.distances_at(pattern, tile));
}

// Hides the columns that the tile's distances have already. Returns how many are left.
__device__ int hide_columns(const SparseProblem& problem, int head, int tile, int count) {
  const SparseIndex& index = problem.index;
  const int own = problem.tile_begin(tile) / kBlockKeys;
  int left = 0;
  for (int first = 0; first < count; first += kTileThreads) {
    const int place = first + threadIdx.x;
    const bool is_seen = place < count && !index.is_covered[head][own - index.columns[head][place] / kBlockKeys];
    const unsigned seen = __ballot_sync(kAllLanes, is_seen);
    if (place % kWarpSize == 0 && place < round_up(count, OCTAVO_SPARSE_TILE)) {
      index.hidden[head][problem.hidden_at(tile) + place / kWarpSize] = ~seen;
    }
    left += __syncthreads_count(is_seen);
  }
  return left;
}

// A block for each tile of each head.
__global__ void __launch_bounds__(kTileThreads) list_kernel(const __grid_constant__ SparseProblem problem) {
  await_earlier_kernels();
  const SparseIndex& index = problem.index;
  const int tile = blockIdx.x, head = blockIdx.y, begin = problem.tile_begin(tile);
  const Counts all = index.head_counts[head];
  const Counts counts = {.distances = index.patterns[head].kind == OCTAVO_BLOCK_SPARSE
                                          ? list_best_blocks(problem, head, tile)
                                          : count_below(index.distances[head], all.distances, begin / kBlockKeys + 1),
                         .columns = count_below(index.columns[head], all.columns, begin)};
  const int columns_left = hide_columns(problem, head, tile, counts.columns);
  if (threadIdx.x > 0) return;
  index.tile_counts[head][tile] = {counts.distances, columns_left > 0 ? counts.columns : 0};
  atomicAdd(&index.tally[0], problem.tile_end(tile) - begin + counts.distances * kBlockKeys + columns_left);
  atomicAdd(&index.tally[1], problem.tile_end(tile));
}

}  // namespace

void launch_select(const Queue& queue, const SparseProblem& problem) {
  const int heads = problem.layer.heads;
  launch(queue, select_kernel, {dim3(heads, 2), kHeadThreads}, problem);
  launch(queue, copy_kernel, {dim3(problem.index.columns.stride / kBlockKeys, heads), kTileThreads}, problem);
  launch(queue, list_kernel, {dim3(problem.tiles(), heads), kTileThreads}, problem);
}

}  // namespace octavo::cuda::attention
