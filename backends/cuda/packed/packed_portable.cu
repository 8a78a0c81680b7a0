// The packed product with mma.sync and cp.async, for the GPUs before Hopper. A block does one tile.

#include "cuda/packed/outlet.cuh"
#include "cuda/panels/scaled.cuh"
#include "cuda/support/launch.cuh"

namespace octavo::cuda {
namespace {

constexpr int kThreads = kPortableWarps * kWarpSize;
constexpr int kStages = 3;

// The warps form teams: one for each segment, or one for all. A stage has a chunk of the input for each team, and then
// a chunk of each warp's strip.
struct Work {
  Product product;
  PackedWeight weight;
  int teams;
  int tile_rows;

  constexpr int team_warps() const { return kPortableWarps / teams; }
  constexpr int input_bytes() const { return weight.stack.chunk.slices * tile_rows * kInputRowBytes; }
  constexpr int stage_bytes() const {
    return round_up(teams * input_bytes() + kPortableWarps * weight.stack.chunk.strip_bytes, kInputRowBytes);
  }
};

// The team does it together. Past the end of K it writes zeros.
__device__ void fetch_input(const Work& work, uint32_t target, int top, int chunk) {
  constexpr int kOctets = 2 * kSliceDepth / 8;
  const Product& product = work.product;
  const int threads = work.team_warps() * kWarpSize, octet = threadIdx.x % kOctets;
  const int k = 8 * (chunk * kOctets + octet);
  const auto* source = static_cast<const uint16_t*>(product.in) + (k < product.depth ? k : 0);
  target += octet / 8 * work.tile_rows * kInputRowBytes;
  const int rows = min(work.tile_rows, product.rows - top);
  for (int row = (threadIdx.x & (threads - 1)) / kOctets; row < rows; row += threads / kOctets) {
    copy_async(target + input_place(row, octet % 8), source + int64_t{top + row} * product.depth, k < product.depth);
  }
}

template <typename Format>
__device__ void fetch_strip(uint32_t target, const uint8_t* source, int bytes) {
#pragma unroll
  for (int first = 0; first < Format::kMostStripBytes; first += 16 * kWarpSize) {
    if (const int at = first + 16 * (threadIdx.x % kWarpSize); at < bytes) copy_async(target + at, source + at);
  }
}

// Leaves the sums of all teams in the first one's.
template <int Sums>
__device__ void fold_teams(const Work& work, float* scratch, float (&sums)[Sums]) {
  __syncthreads();
#pragma unroll
  for (int i = 0; i < Sums; ++i) scratch[i * kThreads + threadIdx.x] = sums[i];
  __syncthreads();
  const int team_threads = work.team_warps() * kWarpSize;
  for (int other = threadIdx.x + team_threads; other < kThreads; other += team_threads) {
#pragma unroll
    for (int i = 0; i < Sums; ++i) sums[i] += scratch[i * kThreads + other];
  }
}

template <typename T, typename Format, int Rows>
__global__ void __launch_bounds__(kThreads) packed_kernel(const Work work) {
  extern __shared__ __align__(kInputRowBytes) uint8_t shared[];
  const Stack& stack = work.weight.stack;
  const int warp = threadIdx.x / kWarpSize, team = warp / work.team_warps();
  const int top = blockIdx.x * work.tile_rows, strip = blockIdx.y * work.team_warps() + warp % work.team_warps();
  const int first = work.weight.first_chunk(team);
  const int turns = work.teams == 1 ? stack.chunks : work.weight.segment_chunks;
  const int count = min(turns, stack.chunks - first);
  const uint8_t* source = static_cast<const uint8_t*>(work.product.weight) +
                          stack.strip_offset(0, min(strip, stack.strips() - 1)) + first * stack.chunk.bytes();
  const int input_at = team * work.input_bytes();
  const int strip_at = work.teams * work.input_bytes() + warp * stack.chunk.strip_bytes;
  const auto stage = [&](unsigned turn) { return shared + turn % kStages * work.stage_bytes(); };

  const PackedOutlet<T> outlet(work.product, stack, strip);
  await_earlier_kernels();
  float sums[1][Rows / 2] = {}, totals[Rows / 2] = {};
#pragma unroll 1
  for (int turn = 1 - kStages, segment_end = work.weight.segment_chunks; turn < turns; ++turn) {
    await_copies<kStages - 2>();
    __syncthreads();
    if (const int ahead = turn + kStages - 1; ahead < count) {
      const uint32_t target = shared_address(stage(ahead));
      fetch_strip<Format>(target + strip_at, source + ahead * stack.chunk.bytes(), stack.chunk.strip_bytes);
      fetch_input(work, target + input_at, top, first + ahead);
    }
    commit_copies();
    if (turn < 0 || turn >= count) continue;
    multiply_chunk<T, Format, Rows / 8>(stack.chunk, stage(turn) + strip_at, shared_address(stage(turn)) + input_at,
                                        work.tile_rows, sums);
    if (turn + 1 < min(segment_end, count)) continue;
    segment_end += work.weight.segment_chunks;
#pragma unroll
    for (int i = 0; i < Rows / 2; ++i) totals[i] += std::exchange(sums[0][i], 0.0F);
  }
  if (Rows == kNarrowPortableRows && work.teams > 1) fold_teams(work, reinterpret_cast<float*>(shared), totals);
  Product tile = work.product;
  tile.rows = min(tile.rows, top + work.tile_rows);
  if (team == 0) outlet.store(tile, stack, top, totals);
}

}  // namespace

void multiply_packed_portably(const Queue& queue, const Product& product, const PackedWeight& weight, bool narrow) {
  Work work = {.product = product,
               .weight = weight,
               .teams = narrow ? weight.segments : 1,
               .tile_rows = std::min(product.rows, narrow ? kNarrowPortableRows : kWidePortableRows)};
  while (kStages * work.stage_bytes() > queue.gpu.shared_bytes) work.tile_rows = ceil_div(work.tile_rows, 2);
  const LaunchShape shape = {
      .grid = dim3(ceil_div(product.rows, work.tile_rows), ceil_div(weight.stack.strips(), work.team_warps())),
      .block = kThreads,
      .shared_bytes = kStages * work.stage_bytes()};
  with_scaled_types(product.dtype, weight.stack.packing, [&]<typename T, typename Format>(T, Format) {
    launch(queue, narrow ? packed_kernel<T, Format, kNarrowPortableRows> : packed_kernel<T, Format, kWidePortableRows>,
           shape, work);
  });
}

}  // namespace octavo::cuda
