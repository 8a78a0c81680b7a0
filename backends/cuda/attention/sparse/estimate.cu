// Scores 64 queries of a head against all its keys. A block takes one part of the keys, and a warp 16 of the queries.

#include "cuda/attention/prefill.cuh"
#include "cuda/attention/products.cuh"
#include "cuda/attention/ring.cuh"
#include "cuda/attention/sparse/reach.cuh"
#include "cuda/support/launch.cuh"
#include "cuda/support/order.cuh"

namespace octavo::cuda::attention {
namespace {

constexpr int kQueries = OCTAVO_SPARSE_PROBES;
constexpr int kWarps = kQueries / 16;
constexpr int kThreads = kWarps * kWarpSize;

enum class Pass {
  kMeasure,  // Finds the probes' softmax denominators.
  kCredit,   // Adds their weights to the columns and diagonals.
  kRate,     // Scores blocks with the tiles' mean queries, 64 tiles for each z of the grid.
};

template <int Width>
using Cells = uint32_t[kQueries][tile_keys(Width) + 8];  // The padding spreads the rows over the banks.

__device__ bool takes_part(const OctavoPattern& pattern, Pass pass) {
  return pass == Pass::kRate ? pattern.kind == OCTAVO_BLOCK_SPARSE
                             : pattern.kind == OCTAVO_VERTICAL_SLASH || pattern.kind == OCTAVO_BY_MASS;
}

// A block for each tile and head, and a thread for each element.
template <typename T>
__global__ void pool_kernel(const __grid_constant__ SparseProblem problem) {
  await_earlier_kernels();
  const int tile = blockIdx.x, head = blockIdx.y, rows = problem.tile_end(tile) - problem.tile_begin(tile);
  if (!takes_part(problem.index.patterns[head], Pass::kRate)) return;
  const size_t width = problem.layer.heads * problem.layer.head_dim,
               column = head * problem.layer.head_dim + threadIdx.x;
  const T* queries = static_cast<const T*>(problem.queries) + (problem.first_row + tile * OCTAVO_SPARSE_TILE) * width;
  float sum = 0;
#pragma unroll 8
  for (int row = 0; row < rows; ++row) sum += to_float(queries[row * width + column]);
  static_cast<T*>(problem.index.pooled_queries)[tile * width + column] = from_float<T>(sum / rows);
}

template <typename T, int Width>
__device__ Queries<T, Width> load_queries(const SparseProblem& problem, int head, Pass pass) {
  Problem source = problem;
  Task task = {{.first_row = problem.first_row + problem.end - problem.begin - kQueries, .row_count = kQueries}, head};
  if (pass == Pass::kRate) {
    source.queries = problem.index.pooled_queries;
    task.first_row = blockIdx.z * kQueries;
    task.row_count = min(kQueries, problem.tiles() - task.first_row);
  }
  return {problem.layer, {source, task}};
}

// For the whole block to call.
template <typename T, int Width>
__device__ void score_tile(Scores<Width>& scores, const SparseProblem& problem, int head, int tile,
                           const Queries<T, Width>& queries, uint32_t keys) {
  constexpr int kBytes = block_bytes(Width, kIsFp8<T>);
  __syncthreads();
#pragma unroll
  for (int i = 0; i < tile_blocks(Width) / kWarps; ++i) {
    const int block = i * kWarps + threadIdx.x / kWarpSize;
    const int index = min(tile * tile_blocks(Width) + block, (problem.end - 1) / kBlockKeys);
    copy_by_warp<kBytes>(keys + block * kBytes, find_block(problem, head, index));
  }
  commit_copies();
  await_copies<0>();
  __syncthreads();
  const auto operands = [&](int step) -> auto& { return queries.operands[step]; };
  if constexpr (kIsFp8<T>) {
    score_narrow_keys<Width>(scores, operands, keys);
  } else {
    score_keys<T, Width>(scores, operands, keys);
  }
}

template <int Width>
__device__ void measure_tile(Scores<Width>& scores, float scale, SegmentSoftmax (&softmax)[2]) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float factor = softmax[half].weigh(scores, half, row_max(scores, half), scale);
    const auto quarter = [&](int index) { return quarter_sum<Width>(scores, half, index); };
    softmax[half].add(factor, {quarter(0), quarter(1), quarter(2), quarter(3)});
  }
}

// What to add to a row's scaled scores, so that their powers of 2 add up to kWholeWeight.
__device__ float find_offset(const float2* masses, int row) {
  Mass total;
#pragma unroll 8
  for (int part = 0; part < kEstimateParts; ++part) {
    const float2 mass = masses[part * kQueries + row];
    fold_mass(total, {mass.x, mass.y});
  }
  return __log2f(kWholeWeight / total.sum) - total.max;
}

// Thread t adds up column t of the tile, and the two diagonals that a cyclic walk from there goes along.
template <int Width>
__device__ void credit_tile(Scores<Width>& scores, const SparseProblem& problem, int head, int first_key,
                            const float (&offsets)[2], Cells<Width>& cells) {
  constexpr int kKeys = tile_keys(Width);
  const int first_probe = problem.end - kQueries, pair = threadIdx.x % 4 * 2;
  if (first_key < OCTAVO_KEPT_COLUMNS || first_key + kKeys > first_probe - OCTAVO_KEPT_DIAGONALS) {
    hide(scores, [&](int half, int key) {
      key += first_key + pair;
      return key < OCTAVO_KEPT_COLUMNS || first_probe + prefill_row(half) - key < OCTAVO_KEPT_DIAGONALS;
    });
  }
#pragma unroll
  for (int i = 0; i < kKeys / 4; ++i) {
    const int j = i / 2, half = i % 2;
    const auto weight = [&](int next) {
      return __float2uint_rn(power_of_2(fmaf(scores[j][2 * half + next], problem.scoring.scale, offsets[half])));
    };
    *reinterpret_cast<uint2*>(&cells[prefill_row(half)][8 * j + pair]) = {weight(0), weight(1)};
  }
  __syncthreads();
  if (threadIdx.x >= kKeys) return;
  uint32_t column = 0, both = 0, wrapped = 0;
#pragma unroll 16
  for (int row = 0; row < kQueries; ++row) {
    column += cells[row][threadIdx.x];
    const uint32_t cell = cells[row][(threadIdx.x + row) % kKeys];
    both += cell;
    wrapped += threadIdx.x + row >= kKeys ? cell : 0;
  }
  uint32_t* const columns = problem.index.scores[head];
  uint32_t* const diagonal = columns + problem.padded_end() + (first_probe - first_key - static_cast<int>(threadIdx.x));
  columns[first_key + threadIdx.x] = column;
  if (both > wrapped) atomicAdd(diagonal, both - wrapped);
  if (wrapped > 0) atomicAdd(diagonal + kKeys, wrapped);
}

// A query's product with the mean of some keys is the mean of its scores. They are kept as integers of the same order.
template <int Width>
__device__ void rate_tile(const Scores<Width>& scores, const SparseProblem& problem, int head, int first_key) {
  constexpr int kOctets = OCTAVO_POOLED_KEYS / 8;
#pragma unroll
  for (int i = 0; i < 2 * tile_keys(Width) / OCTAVO_POOLED_KEYS; ++i) {
    const int block = i / 2, half = i % 2, tile = blockIdx.z * kQueries + prefill_row(half);
    float sum = 0;
#pragma unroll
    for (int j = block * kOctets; j < (block + 1) * kOctets; ++j) sum += scores[j][2 * half] + scores[j][2 * half + 1];
    sum += __shfl_xor_sync(kAllLanes, sum, 1);
    sum += __shfl_xor_sync(kAllLanes, sum, 2);
    if (tile >= problem.tiles() || threadIdx.x % 4 > 0) continue;
    problem.index.scores[head][size_t{1} * tile * problem.pooled_count() + first_key / OCTAVO_POOLED_KEYS + block] =
        to_ordered(sum);
  }
}

template <typename T, int Width>
__global__ void __launch_bounds__(kThreads) estimate_kernel(const __grid_constant__ SparseProblem problem, Pass pass) {
  extern __shared__ __align__(128) std::byte shared[];
  await_earlier_kernels();
  const int head = blockIdx.x, part = blockIdx.y;
  if (!takes_part(problem.index.patterns[head], pass)) return;
  const int tiles = problem.padded_end() / tile_keys(Width), part_tiles = ceil_div(tiles, kEstimateParts);
  const Queries<T, Width> queries = load_queries<T, Width>(problem, head, pass);
  float2* const masses = problem.index.masses[head];
  float offsets[2] = {};
  if (pass == Pass::kCredit)
    offsets[0] = find_offset(masses, prefill_row(0)), offsets[1] = find_offset(masses, prefill_row(1));

  SegmentSoftmax softmax[2];
  for (int tile = part * part_tiles; tile < min((part + 1) * part_tiles, tiles); ++tile) {
    const int first_key = tile * tile_keys(Width);
    Scores<Width> scores;
    score_tile(scores, problem, head, tile, queries, shared_address(shared));
    if (pass == Pass::kRate) {
      rate_tile<Width>(scores, problem, head, first_key);
      continue;
    }
    cap_and_mask(scores, problem, first_key, queries.sights);
    if (pass == Pass::kCredit) {
      credit_tile<Width>(scores, problem, head, first_key, offsets,
                         *reinterpret_cast<Cells<Width>*>(shared + tile_bytes(Width)));
      continue;
    }
    measure_tile<Width>(scores, problem.scoring.scale, softmax);
    if (threadIdx.x < tile_keys(Width)) problem.index.scores[head][problem.padded_end() + first_key + threadIdx.x] = 0;
  }
  if (pass != Pass::kMeasure) return;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const Mass mass = softmax[half].close();
    if (threadIdx.x % 4 == 0) masses[part * kQueries + prefill_row(half)] = {mass.max, mass.sum};
  }
}

}  // namespace

void launch_estimate(const Queue& queue, const SparseProblem& problem, Estimates estimates) {
  const Layer& layer = problem.layer;
  const auto run = [&](Pass pass, int depth) {
    with_format(layer, [&]<typename T, typename Width>(T, Width) {
      const int bytes = tile_bytes(Width::value) + (pass == Pass::kCredit ? sizeof(Cells<Width::value>) : 0);
      launch(queue, estimate_kernel<T, Width::value>, {dim3(layer.heads, kEstimateParts, depth), kThreads, bytes},
             problem, pass);
    });
  };
  if (estimates.lines) {
    run(Pass::kMeasure, 1);
    run(Pass::kCredit, 1);
  }
  if (!estimates.blocks) return;
  with_element(layer.dtype, [&]<typename T>(T) {
    launch(queue, pool_kernel<T>, {dim3(problem.tiles(), layer.heads), dim3(layer.head_dim)}, problem);
  });
  run(Pass::kRate, ceil_div(problem.tiles(), kQueries));
}

}  // namespace octavo::cuda::attention
