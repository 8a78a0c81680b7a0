// Attention for few rows, where the time goes into reading the cache. One warp streams tiles into a ring. Four share
// each tile: each scores a quarter of its keys, and then sums a quarter of its values' columns.

#include <algorithm>

#include "cuda/attention/addressing.cuh"
#include "cuda/attention/products.cuh"
#include "cuda/attention/ring.cuh"
#include "cuda/attention/rope.cuh"
#include "cuda/support/launch.cuh"

namespace octavo::cuda::attention {
namespace {

constexpr int kReaders = kQuarters * kWarpSize;
constexpr int kThreads = kReaders + kWarpSize;
constexpr int kMostStages = 6;

struct Parameters {
  Problem problem;
  Rope rope;
  Partials partials;
  int stages;
  bool bulk_copies;

  __device__ bool fused() const { return rope.in != nullptr; }
};

// What the reading warps pass each other. The ring's tiles follow it.
struct alignas(128) Exchange {
  uint4 weights[kTileBlocks][kWarpSize];
  float sums[2][kQuarters][kWarpSize];
  float maxima[kDecodeRows][kQuarters];
  uint16_t queries[kDecodeRows][128];
  uint64_t barriers[kMostStages][2];
  bool arrived_last;
};

__device__ void sync_readers() { sync_threads(1, kReaders); }

__device__ int end_tile(const Task& task, int last_position) { return min(task.end_tile, last_position / kTileKeys + 1); }

template <int Width>
__device__ void stream_tiles(const Parameters& parameters, Ring<Width>& ring) {
  const Layer& layer = parameters.problem.layer;
  const auto fill = [&](const std::byte* source, int blocks) {
    if (parameters.bulk_copies) {
      ring.fill_in_bulk(ring.next_empty(), source, blocks, Eviction::kFirst);
    } else {
      ring.fill_by_lanes(ring.next_empty(), source, blocks);
    }
  };
  for (int round = 0;; ++round) {
    const Task task = find_task(parameters.problem, round);
    if (!task.exists()) break;
    const int last_position = task.last_position(layer), last_block = last_position / kBlockKeys;
    const auto locate = [&](int tile) {
      const int block = tile * kTileBlocks + threadIdx.x % kTileBlocks;
      return find_block<Width>(layer, task.slot, task.kv_head, min(block, last_block));
    };
    const std::byte* next = locate(task.first_tile);
    // When fused, all that matters in the cache is from earlier steps, so loading overlaps the previous kernel.
    if (!parameters.fused()) await_earlier_kernels();
    for (int tile = task.first_tile; tile < end_tile(task, last_position); ++tile) {
      const std::byte* const source = next;
      next = locate(tile + 1);
      const int blocks = min(kTileBlocks, last_block + 1 - tile * kTileBlocks);
      fill(source, blocks);
      fill(source + block_bytes(Width), blocks);
    }
  }
  commit_copies();
  await_copies<0>();
}

// The reading warps' work on one task.
template <typename T, int Width>
class Reader {
 public:
  __device__ Reader(const Parameters& parameters, const Task& task, Exchange& exchange)
      : parameters_(parameters),
        layer_(parameters.problem.layer),
        task_(task),
        exchange_(exchange),
        positions_{task.position(layer_, row(0)), task.position(layer_, row(1))},
        last_position_(task.last_position(layer_)) {}

  __device__ void run(Ring<Width>& ring) {
    // Without fusion this has nothing to read or compute.
    const Share share(parameters_.rope, layer_.head_dim, last_position_);
    const int end = end_tile(task_, last_position_);
    const bool adds_token = parameters_.fused() && task_.first_tile < end && end * kTileKeys > last_position_;
    uint4 new_token = {};
    if (parameters_.fused()) {
      new_token = transform_token(share, adds_token);
    } else {
      load_queries();
    }

    for (int tile = task_.first_tile; tile < end;) {
      for (const int stop = min(end, segment_end(tile)); tile < stop; ++tile) {
        const Stage keys = ring.next_full();
        if (adds_token && tile == end - 1) {
          // The copy was made before the token was stored.
          write_token(share, new_token, generic(keys.tile), generic(Ring(ring).next_full().tile), kTileKeys);
          ring.publish_writes();
          sync_readers();
        }
        attend_tile(ring, keys, tile);
      }
      fold_segment();
    }

    if (task_.part_count == 1) return store_output();
    store_partial();
    if (arrive()) fold_partials();
  }

 private:
  using Share = HeadShare<T, Width>;
  using Stage = typename Ring<Width>::Stage;
  static constexpr int kChunks = Width / 8 / kQuarters;  // Of each value, for each warp.

  __device__ static int warp() { return threadIdx.x / kWarpSize; }
  __device__ static int lane() { return threadIdx.x % kWarpSize; }
  __device__ static int row(int half) { return 8 * half + lane() / 4; }
  __device__ static std::byte* generic(uint32_t shared) { return static_cast<std::byte*>(__cvta_shared_to_generic(shared)); }

  __device__ void load_queries() {
    const T* const queries = static_cast<const T*>(parameters_.problem.queries);
    const T* const heads[2] = {queries + task_.offset(layer_, row(0)), queries + task_.offset(layer_, row(1))};
    await_earlier_kernels();
    load_query(queries_, 0, heads[0], layer_.head_dim);
    load_query(queries_, 1, heads[1], layer_.head_dim);
  }

  // Threads that share a head form a team. Team 0 has the token's key, team 1 its value, and the rest its queries.
  __device__ static int team() { return threadIdx.x / Share::kThreads; }

  // Does the work of rope_store for this task's heads. Returns this thread's share of the key or the value.
  __device__ uint4 transform_token(const Share& share, bool adds_token) {
    const int group = task_.row_count;
    const size_t token = task_.first_row / group;
    const T* const in =
        static_cast<const T*>(parameters_.rope.in) + token * (layer_.heads + 2 * layer_.kv_heads) * layer_.head_dim;
    std::byte* const block = find_block<Width>(layer_, task_.slot, task_.kv_head, last_position_ / kBlockKeys);
    const auto staged = [&](int query) { return reinterpret_cast<T*>(exchange_.queries[min(query, group - 1)]); };
    await_earlier_kernels();

    uint4 new_token = {};
    for (int index = team(); index < 2 + group; index += kReaders / Share::kThreads) {
      const HeadKind kind = index == 0 ? HeadKind::kKey : index == 1 ? HeadKind::kValue : HeadKind::kQuery;
      const int head = index < 2 ? layer_.heads + index * layer_.kv_heads + task_.kv_head : task_.kv_head * group + index - 2;
      const uint4 result = share.transform(share.load(in + head * layer_.head_dim), kind);
      if (index < 2) {
        new_token = result;
      } else {
        share.store(staged(index - 2), Width, result);
      }
    }
    sync_readers();
    load_query(queries_, 0, staged(row(0)), Width);
    load_query(queries_, 1, staged(row(1)), Width);
    if (adds_token) write_token(share, new_token, block, block + block_bytes(Width), kBlockKeys);
    return new_token;
  }

  // Writes the new key and value into runs of `run_keys` keys and values, clearing the rest of a block that they begin.
  __device__ void write_token(const Share& share, uint4 new_token, std::byte* keys, std::byte* values, int run_keys) const {
    const int key = last_position_ % run_keys;
    if (team() < 2) share.store_in_block(team() == 0 ? keys : values, key, new_token);
    if (key % kBlockKeys != 0) return;
    for (int later = 1 + team(); later < kBlockKeys; later += kReaders / Share::kThreads) {
      Share::clear_in_block(values, key + later);
    }
  }

  __device__ void attend_tile(Ring<Width>& ring, const Stage& keys, int tile) {
    float scores[kQuarterKeys / 8][4];
    score_keys<T, Width>(scores, queries_, keys.tile + warp() * (tile_bytes(Width) / kQuarters));
    ring.release(keys);
    mask(scores, tile * kTileKeys + warp() * kQuarterKeys, positions_);
    const float own_maxima[2] = {row_max(scores, 0), row_max(scores, 1)};
    if (lane() % 4 == 0) {
      exchange_.maxima[row(0)][warp()] = own_maxima[0];
      exchange_.maxima[row(1)][warp()] = own_maxima[1];
    }
    sync_readers();

    float factors[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float4 maxima = *reinterpret_cast<const float4*>(exchange_.maxima[row(half)]);
      const float max = fmaxf(fmaxf(maxima.x, maxima.y), fmaxf(maxima.z, maxima.w));
      factors[half] = softmax_[half].weigh(scores, half, max, parameters_.problem.scale);
      exchange_.sums[half][warp()][lane()] = quarter_sum(scores, half, 0);
    }
    uint32_t own[2][4];
    pack_weights<T>(own, scores);
#pragma unroll
    for (int i = 0; i < 2; ++i) exchange_.weights[2 * warp() + i][lane()] = {own[i][0], own[i][1], own[i][2], own[i][3]};
    scale_rows(sums_, factors);
    const Stage values = ring.next_full();
    sync_readers();

    uint32_t weights[kTileBlocks][4];
#pragma unroll
    for (int block = 0; block < kTileBlocks; ++block) {
      const uint4 words = exchange_.weights[block][lane()];
      weights[block][0] = words.x, weights[block][1] = words.y, weights[block][2] = words.z, weights[block][3] = words.w;
    }
    add_values<T, Width>(sums_, weights, values.tile, warp() * kChunks, last_position_ / kBlockKeys - tile * kTileBlocks);
    ring.release(values);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto& sums = exchange_.sums[half];
      softmax_[half].add(factors[half], {sums[0][lane()], sums[1][lane()], sums[2][lane()], sums[3][lane()]});
    }
  }

  __device__ void fold_segment() {
    const Fold folds[2] = {fold_mass(masses_[0], softmax_[0].close()), fold_mass(masses_[1], softmax_[1].close())};
#pragma unroll
    for (int j = 0; j < kChunks; ++j) {
#pragma unroll
      for (int i = 0; i < 4; ++i) totals_[j][i] = folds[i / 2](totals_[j][i], sums_[j][i]);
    }
    clear(sums_);
  }

  __device__ T* output(int row) const { return static_cast<T*>(parameters_.problem.out) + task_.offset(layer_, row); }

  __device__ void store_output() const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (row(half) >= task_.row_count) break;
      const Normalizer<T> normalize(masses_[half]);
      T* const out = output(row(half));
#pragma unroll
      for (int j = 0; j < kChunks; ++j) {
        const int element = output_element(warp() * kChunks + j);
        if (element >= layer_.head_dim) break;
        *reinterpret_cast<uint32_t*>(out + element) = normalize(totals_[j][2 * half], totals_[j][2 * half + 1]);
      }
    }
  }

  __device__ int partial_index(int part, int row) const {
    return (task_.first_partial + part * task_.row_count + row) * layer_.kv_heads + task_.kv_head;
  }

  __device__ float* partial(int part, int row) const {
    return parameters_.partials.results + partial_index(part, row) * partial_floats(Width);
  }

  __device__ void store_partial() const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (row(half) >= task_.row_count) break;
      float* const out = partial(task_.part, row(half));
#pragma unroll
      for (int j = 0; j < kChunks; j += 2) {
        *reinterpret_cast<float4*>(out + output_element(warp() * kChunks + j)) = {
            totals_[j][2 * half], totals_[j][2 * half + 1], totals_[j + 1][2 * half], totals_[j + 1][2 * half + 1]};
      }
      if (warp() == 0 && lane() % 4 == 0) *reinterpret_cast<float2*>(out + Width) = {masses_[half].max, masses_[half].sum};
    }
  }

  // Publishes the partial results, and says whether all the other parts have too. The last resets the count.
  __device__ bool arrive() const {
    sync_readers();
    if (threadIdx.x == 0) {
      const uint32_t others = task_.part_count - 1;
      uint32_t earlier;
      asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                   : "=r"(earlier)
                   : "l"(parameters_.partials.arrivals + partial_index(0, 0)), "r"(others)
                   : "memory");
      exchange_.arrived_last = earlier == others;
    }
    sync_readers();
    return exchange_.arrived_last;
  }

  // A thread for each four elements of a row. This ends the kernel, so many loads are in flight at once.
  __device__ void fold_partials() const {
    constexpr int kPartsAtOnce = 16;
    const int element = threadIdx.x * 4 % Width;
    if (element >= layer_.head_dim) return;
    for (int row = threadIdx.x * 4 / Width; row < task_.row_count; row += kReaders * 4 / Width) {
      Mass mass;
      float4 total = {};
      for (int first = 0; first < task_.part_count; first += kPartsAtOnce) {
        float2 masses[kPartsAtOnce];
        float4 sums[kPartsAtOnce];
#pragma unroll
        for (int i = 0; i < kPartsAtOnce; ++i) {
          const bool exists = first + i < task_.part_count;
          const float* const in = partial(first + i, row);
          masses[i] = exists ? __ldcg(reinterpret_cast<const float2*>(in + Width)) : float2{Mass().max, 0};
          sums[i] = exists ? __ldcg(reinterpret_cast<const float4*>(in + element)) : float4{};
        }
#pragma unroll
        for (int i = 0; i < kPartsAtOnce; ++i) {
          const Fold fold = fold_mass(mass, {masses[i].x, masses[i].y});
          total = {fold(total.x, sums[i].x), fold(total.y, sums[i].y), fold(total.z, sums[i].z), fold(total.w, sums[i].w)};
        }
      }
      const Normalizer<T> normalize(mass);
      *reinterpret_cast<uint2*>(output(row) + element) = {normalize(total.x, total.y), normalize(total.z, total.w)};
    }
  }

  const Parameters& parameters_;
  const Layer& layer_;
  const Task& task_;
  Exchange& exchange_;
  const int positions_[2];
  const int last_position_;
  uint32_t queries_[Width / 16][4];
  SegmentSoftmax softmax_[2];
  float sums_[kChunks][4] = {};  // Of the current segment.
  Mass masses_[2];
  float totals_[kChunks][4] = {};  // Of the segments before it.
};

template <typename T, int Width>
__global__ void __launch_bounds__(kThreads, 2) decode(const __grid_constant__ Parameters parameters) {
  extern __shared__ Exchange shared[];
  admit_next_kernel();
  Ring<Width> ring(shared_address(shared + 1), shared_address(shared->barriers), parameters.stages);
  ring.initialize(parameters.bulk_copies ? 1 : kWarpSize, kQuarters);
  if (threadIdx.x >= kReaders) return stream_tiles(parameters, ring);

  for (int round = 0;; ++round) {
    const Task task = find_task(parameters.problem, round);
    if (!task.exists()) break;
    Reader<T, Width>(parameters, task, *shared).run(ring);
  }
  // Blocks without work leave at once, to make room for the next kernel.
  if (blockIdx.x == 0) await_earlier_kernels();
}

// Two blocks on a multiprocessor hide each other's pauses between tasks, if each has room for a tile's keys and values.
int blocks_per_sm(const Gpu& gpu) { return gpu.shared_bytes >= 160 * 1024 ? 2 : 1; }

}  // namespace

int decode_blocks(const Gpu& gpu) { return blocks_per_sm(gpu) * gpu.sm_count; }

void launch_decode(const Queue& queue, const Problem& problem, const Rope& rope, const Partials& partials) {
  constexpr int kReservedBytes = 1024;  // By the driver, for each block.
  constexpr int kFixedBytes = sizeof(Exchange);
  const int stage_bytes = tile_bytes(padded_width(problem.layer.head_dim));
  const int room = queue.gpu.shared_bytes / blocks_per_sm(queue.gpu) - kReservedBytes - kFixedBytes;
  const int stages = std::min(kMostStages, room / stage_bytes);
  const LaunchShape shape = {dim3(decode_blocks(queue.gpu)), kThreads, kFixedBytes + stages * stage_bytes};
  with_format(problem.layer, [&]<typename T, typename Width>(T, Width) {
    launch(queue, decode<T, Width::value>, shape, Parameters{problem, rope, partials, stages, queue.gpu.is_hopper()});
  });
}

}  // namespace octavo::cuda::attention
