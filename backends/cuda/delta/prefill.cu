// Spans of several tokens. The first and last kernels do for all tokens at once what needs no order. The scan between
// them keeps the matrices in registers, and steps through the tokens.

#include "cuda/delta/token.cuh"
#include "cuda/support/launch.cuh"

namespace octavo::cuda::delta {
namespace {

__device__ float* scratch_row(const Problem& problem, int row) {
  return problem.scratch + static_cast<size_t>(row) * problem.scratch_width();
}

// ---- Before and after. A team takes one head of a few rows. ----

constexpr int kTeamThreads = 128;
constexpr int kPreparedRows = 8;

LaunchShape team_shape(int teams) { return {.grid = ceil_div(teams, kTeamThreads / kTeamSize), .block = kTeamThreads}; }

__device__ int team_in_grid() { return blockIdx.x * (kTeamThreads / kTeamSize) + team(); }

// What it makes of spans of one token is not used.
template <typename T>
__global__ void __launch_bounds__(kTeamThreads) prepare_kernel(const __grid_constant__ Problem problem, int rows) {
  const int key_heads = problem.key_heads, heads = 2 * key_heads + problem.value_heads;
  const int first = team_in_grid() / heads * kPreparedRows, end = min(first + kPreparedRows, rows);
  if (first >= rows) return;
  const int number = team_in_grid() % heads;
  const HeadKind kind = number < key_heads ? kQuery : number < 2 * key_heads ? kKey : kValue;
  const int head = number - kind * key_heads;
  const int offset = kind == kValue ? problem.scratch_values() + head * problem.value_dim : (2 * head + kind) * kMaxDim;
  const Preparer<T> preparer(problem, kind, head);
  await_earlier_kernels();

  auto next = preparer.load(first);
  for (int row = first; row < end;) {
    const BatchSpan span = problem.batch.spans[problem.batch.row_spans[row]];
    Past past;
    past.load(problem, span, row - span.first_row, preparer.column());
#pragma unroll 1
    for (const int stop = min(end, span.first_row + span.token_count); row < stop; ++row) {
      const auto input = next;
      next = preparer.load(min(row + 1, end - 1));
      float* const scratch = scratch_row(problem, row);
      preparer.prepare(past, input, scratch + offset,
                       reinterpret_cast<Gates*>(scratch + problem.scratch_gates() + 4 * head));
      past.push(input.octet);
    }
  }
}

template <typename T>
__global__ void __launch_bounds__(kTeamThreads) finish_kernel(const __grid_constant__ Problem problem, int rows) {
  admit_next_kernel();
  const int row = team_in_grid() / problem.value_heads, head = team_in_grid() % problem.value_heads;
  if (row >= rows) return;
  await_earlier_kernels();
  const Finisher<T> finisher(problem, row, head);
  const Octet results = finisher.load(scratch_row(problem, row) + problem.scratch_values() + head * problem.value_dim);
  if (problem.batch.spans[problem.batch.row_spans[row]].token_count > 1) finisher.finish(results);
}

// ---- The scan. A block has a strip for each warp, and copies the next tile of tokens while it works on one. ----

constexpr int kWarps = kDimUnit / Strip::kColumns;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kTileTokens = 16;
// Tokens in one stretch of straight code. Twice as many overflow the instruction cache.
constexpr int kRunTokens = 8;

struct Tile {
  QueryAndKey tokens[kTileTokens];
  float2 values[kTileTokens][kDimUnit / 2];
  struct alignas(16) : Gates {
  } gates[kTileTokens];
};

struct ScanMemory {
  Tile tiles[2];
  float2 parts[kWarps][kTileTokens][kWarpSize + Strip::kPairs];  // Padded against bank conflicts.
};

class Scan {
 public:
  // `column` is the block's first, counted through the heads.
  __device__ Scan(const Problem& problem, const BatchSpan& span, int column, ScanMemory& memory)
      : problem_(problem), span_(span), column_(column), head_(column / problem.value_dim), memory_(memory) {
    const float4* const stored = StatePages::own(problem, span.slot).matrix(own_column());
    strip_.load(span.first_position > 0 ? stored : nullptr, problem.key_dim);
  }

  __device__ void run(int first, int end) {
    fetch(first, end);
    for (; first < end; first += kTileTokens) {
      await_copies<0>();
      __syncthreads();
      const Tile& tile = memory_.tiles[turn_];
      turn_ ^= 1;
      fetch(first + kTileTokens, end);
      const int count = min(kTileTokens, end - first);
      int token = 0;
#pragma unroll 1
      for (; token + kRunTokens <= count; token += kRunTokens) advance<kRunTokens>(tile, token);
#pragma unroll 1
      for (; token < count; ++token) advance<1>(tile, token);
      __syncwarp();
      write_results(first, count);
    }
  }

  // Stores the state after `count` tokens. The span's blocks share out the history, each octet always to one thread,
  // which therefore reads the old for a snapshot before it writes the new.
  __device__ void save(const StatePages& pages, int count) const {
    strip_.store(pages.matrix(own_column()), problem_.key_dim);
    const int threads = problem_.value_columns() / kDimUnit * kThreads;
    for (int octet = column_ / kDimUnit * kThreads + threadIdx.x; octet < problem_.z_column() / 8; octet += threads) {
      Past past;
      past.load(problem_, span_, count, 8 * octet);
      past.store(pages.history(8 * octet), span_.first_position + count);
    }
  }

 private:
  __device__ static int warp() { return threadIdx.x / kWarpSize; }
  __device__ int own_column() const { return column_ + warp() * Strip::kColumns; }

  // Copies `Floats` from `offset` in each of `count` rows of the scratch.
  template <int Floats>
  __device__ void copy_rows(void* target, const float* rows, int offset, int count) const {
    constexpr int kRowThreads = Floats / 4, kRowsAtOnce = kThreads / kRowThreads;
    const int own_row = threadIdx.x / kRowThreads;
    const float* source = rows + (own_row * problem_.scratch_width() + offset + threadIdx.x % kRowThreads * 4);
#pragma unroll
    for (int row = 0; row < kTileTokens; row += kRowsAtOnce, source += kRowsAtOnce * problem_.scratch_width()) {
      if (row + own_row < count) copy_async(shared_address(target) + (row * kRowThreads + threadIdx.x) * 16, source);
    }
  }

  __device__ void fetch(int first, int end) const {
    Tile& tile = memory_.tiles[turn_];
    const float* const rows = scratch_row(problem_, span_.first_row + first);
    const int count = min(kTileTokens, end - first);
    copy_rows<2 * kMaxDim>(tile.tokens, rows, problem_.key_head_of(head_) * 2 * kMaxDim, count);
    copy_rows<kDimUnit>(tile.values, rows, problem_.scratch_values() + column_, count);
    copy_rows<4>(tile.gates, rows, problem_.scratch_gates() + 4 * head_, count);
    commit_copies();
  }

  // A token's q S is written where it fills the wait for the next one's k S. The stores come last, since no load from
  // shared memory would be moved ahead of them.
  template <int Count>
  __device__ void advance(const Tile& tile, int first) {
    const QueryAndKey* const tokens = tile.tokens + first;
    float2 parts[Count];
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const float2 recalled = Strip::sum_parts(strip_.project(tokens[i].key));
      if (i > 0) parts[i - 1] = strip_.project(tokens[i - 1].query);
      const float2 values = tile.values[first + i][warp() * Strip::kPairs + Strip::pair()];
      strip_.update(tokens[i].key, recalled, values, tile.gates[first + i]);
    }
    parts[Count - 1] = strip_.project(tokens[Count - 1].query);
#pragma unroll
    for (int i = 0; i < Count; ++i) memory_.parts[warp()][first + i][Strip::lane()] = parts[i];
  }

  __device__ void write_results(int first, int count) const {
#pragma unroll
    for (int round = 0; round < kTileTokens; round += Strip::kParts) {
      const int token = round + Strip::lane() / Strip::kPairs;
      float* const results = scratch_row(problem_, span_.first_row + first + token) + problem_.scratch_values();
      const float2 sum = Strip::sum_stored_parts(&memory_.parts[warp()][token][Strip::pair()]);
      if (token < count) reinterpret_cast<float2*>(results + own_column())[Strip::pair()] = sum;
    }
  }

  const Problem& problem_;
  const BatchSpan span_;
  const int column_, head_;
  ScanMemory& memory_;
  Strip strip_;
  int turn_ = 0;  // The tile that is filled next.
};

__global__ void __launch_bounds__(kThreads, 3) scan_kernel(const __grid_constant__ Problem problem) {
  extern __shared__ ScanMemory memory[];
  const int blocks = problem.value_columns() / kDimUnit;
  const BatchSpan span = problem.batch.spans[blockIdx.x / blocks];
  Scan scan(problem, span, blockIdx.x % blocks * kDimUnit, *memory);
#pragma unroll 1
  for (int leg = span.snapshot_after > 0 ? 0 : 1; leg < 2; ++leg) {
    const int end = leg == 0 ? span.snapshot_after : span.token_count;
    scan.run(leg == 0 ? 0 : span.snapshot_after, end);
    scan.save(leg == 0 ? StatePages::snapshot(problem, span.slot) : StatePages::own(problem, span.slot), end);
  }
}

}  // namespace

void launch_prefill(const Queue& queue, const Problem& problem, int count, int rows) {
  // Blocks that started early would crowd the multiprocessors that came free first, and these stay long.
  const LaunchShape scan_shape = {.grid = count * (problem.value_columns() / kDimUnit),
                                  .block = kThreads,
                                  .shared_bytes = sizeof(ScanMemory),
                                  .overlaps = false};
  const int heads = 2 * problem.key_heads + problem.value_heads;
  with_element(problem.dtype, [&]<typename T>(T) {
    launch(queue, prepare_kernel<T>, team_shape(ceil_div(rows, kPreparedRows) * heads), problem, rows);
    launch(queue, scan_kernel, scan_shape, problem);
    launch(queue, finish_kernel<T>, team_shape(rows * problem.value_heads), problem, rows);
  });
}

}  // namespace octavo::cuda::delta
