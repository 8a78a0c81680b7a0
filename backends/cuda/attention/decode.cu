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
constexpr int kMostRingBytes = 128 << 10;
constexpr int kMostStages = 8;

struct Parameters {
  Problem problem;
  Rope rope;
  Partials partials;
  int stages;
  bool bulk_copies;

  __device__ bool fused() const { return rope.in != nullptr; }
};

// A task's heads are numbered from 0: the new key and value, if fused, and then its rows' queries.
constexpr int kNewKey = 0, kNewValue = 1, kFirstQuery = 2;

// A block keeps its tasks in shared memory, which spares registers: the current one, the next, and the last one, which
// a slow warp may still be finishing.
constexpr int kKeptTasks = 3;

// What the reading warps pass each other. The ring's tiles follow it.
template <int Width>
struct alignas(128) Exchange {
  uint4 weights[tile_blocks(Width)][kWarpSize];
  float sums[2][kQuarters][kWarpSize];
  float maxima[kDecodeRows][kQuarters];
  // Laid out as keys are, less the last six rows of 128 bytes, which no head uses.
  std::byte heads[chunk_offset(Width, kFirstQuery + kDecodeRows + 6, 0) - 6 * 128];
  Task tasks[kKeptTasks];
  uint64_t full[kMostStages], empty[kMostStages];
  bool arrived_last;
};

__device__ void sync_readers() { sync_threads(1, kReaders); }

// Steps through the tiles of all of a block's tasks.
template <int Width>
class TileCursor {
 public:
  __device__ explicit TileCursor(const Problem& problem) : problem_(problem) {}

  // Returns false after the last tile.
  __device__ bool advance() {
    for (++tile_; tile_ >= end_; ++round_) {
      task_ = find_task(problem_, round_);
      if (!task_.exists()) return false;
      reach_ = {problem_.layer, task_};
      tile_ = max(task_.first_tile, reach_.first_tile());
      end_ = min(task_.end_tile, reach_.end_tile());
    }
    return true;
  }

  __device__ Blocks blocks() const { return reach_.blocks_of(tile_); }

  // Lane i gets block i.
  __device__ const std::byte* keys() const {
    return reach_.find(problem_.layer, task_, tile_, threadIdx.x % tile_blocks(Width));
  }

 private:
  const Problem& problem_;
  Task task_ = {};
  Reach<Width> reach_;
  int round_ = 0, tile_ = 0, end_ = 0;
};

template <int Width, bool Narrow>
__device__ void stream_tiles(const Parameters& parameters, Ring<Width, Narrow>& ring) {
  // Only spans of several tokens read a tile twice.
  const Eviction eviction = parameters.fused() ? Eviction::kFirst : Eviction::kNormal;
  const auto fill = [&](const std::byte* source, Blocks blocks) {
    const auto stage = ring.next_empty();
    if (parameters.bulk_copies) {
      ring.fill_in_bulk(stage, source, blocks, eviction);
    } else {
      ring.fill_by_lanes(stage, source, blocks);
    }
  };
  TileCursor<Width> cursor(parameters.problem);
  if (!cursor.advance()) return;
  const std::byte* keys = cursor.keys();
  // When fused, all that matters in the cache is from earlier steps, so loading overlaps the previous kernel.
  if (!parameters.fused()) await_earlier_kernels();
  for (bool more = true; more;) {
    const std::byte* const values = keys + block_bytes(Width, Narrow);
    const Blocks blocks = cursor.blocks();
    fill(keys, blocks);
    // Finding a task's first tile takes three loads in a row, which is best done while the ring is full.
    more = cursor.advance();
    if (more) keys = cursor.keys();
    fill(values, blocks);
  }
  commit_copies();
  await_copies<0>();
}

// The reading warps' work on one task.
template <typename T, int Width>
class Reader {
 public:
  using Tiles = Ring<Width, kIsFp8<T>>;

  __device__ Reader(const Parameters& parameters, unsigned round, Exchange<Width>& exchange)
      : parameters_(parameters),
        layer_(parameters.problem.layer),
        round_(round),
        task_(exchange.tasks[round % kKeptTasks]),
        exchange_(exchange),
        sights_{task_.sight(layer_, row(0)), task_.sight(layer_, row(1))},
        sinks_{task_.sink(parameters.problem, row(0)), task_.sink(parameters.problem, row(1))},
        reach_(layer_, task_),
        plain_tiles_(reach_.plain_tiles(parameters.problem)) {}

  // `ahead` brings this thread's share of its first head from the last task, and takes that of the next.
  __device__ void run(Tiles& ring, uint4& ahead) {
    Task& next = exchange_.tasks[(round_ + 1) % kKeptTasks];
    if (threadIdx.x == kReaders - 1) next = find_task(parameters_.problem, round_ + 1);
    const int first = max(task_.first_tile, reach_.first_tile()), end = min(task_.end_tile, reach_.end_tile());
    const bool adds_token = parameters_.fused() && first < end && end == reach_.end_tile();
    std::byte* const last_block = find_block(layer_, task_.slot, task_.kv_head, reach_.blocks().last);
    if (has_bf16_rows<T>(layer_)) {
      load_heads<Bf16>(ahead);
    } else {
      load_heads<F16>(ahead);
    }
    if (next.exists()) ahead = load_head(next, team());
    if constexpr (kKeepsQueries) {
#pragma unroll
      for (int step = 0; step < Width / 16; ++step) load_query(step);
    }
    const uint4 new_chunk = own_chunk_of<Width>(exchange_.heads, team() % 2, kIsFp8<T>);

    for (int tile = first; tile < end;) {
      for (const int stop = min(end, segment_end(tile, Width, layer_.window)); tile < stop; ++tile) {
        const Stage keys = ring.next_full();
        if (adds_token && tile == end - 1) {
          // The tile was copied without the token.
          write_token(new_chunk, generic_address(keys.tile), generic_address(Tiles(ring).next_full().tile),
                      tile_keys(Width));
          sync_readers();
        }
        attend_tile(ring, keys, tile);
      }
      fold_segment();
    }

    if (adds_token) write_token(new_chunk, last_block, last_block + block_bytes(Width, kIsFp8<T>), kBlockKeys);
    if (task_.part_count == 1) {
      store_output();
    } else {
      store_partial();
      if (arrive()) fold_partials();
    }
  }

 private:
  using Stage = typename Tiles::Stage;
  static constexpr int kChunks = Width / 8 / kQuarters;  // Of each value, for each warp.
  static constexpr int kOwnKeys = quarter_keys(Width), kOwnBlocks = kOwnKeys / kBlockKeys;  // Of each tile, likewise.
  static constexpr bool kKeepsQueries = Width <= (kIsFp8<T> ? 64 : 128);  // In registers, from tile to tile.

  __device__ static int warp() { return threadIdx.x / kWarpSize; }
  __device__ static int lane() { return threadIdx.x % kWarpSize; }
  __device__ static int row(int half) { return 8 * half + lane() / 4; }

  // Threads that share a head form a team.
  static constexpr int kTeamThreads = HeadWords<Width>::kThreads, kTeams = kReaders / kTeamThreads;
  __device__ static int team() { return threadIdx.x / kTeamThreads; }

  __device__ const T* find_head(const Task& task, int index) const {
    const int row = max(index - kFirstQuery, 0);
    if (!parameters_.fused()) return static_cast<const T*>(parameters_.problem.queries) + task.offset(layer_, row);
    const int head =
        index < kFirstQuery ? layer_.heads + index * layer_.kv_heads + task.kv_head : task.head(layer_, row);
    const size_t first_head = task.token(layer_, row) * (layer_.heads + 2 * layer_.kv_heads);
    return static_cast<const T*>(parameters_.rope.in) + (first_head + head) * layer_.head_dim;
  }

  __device__ uint4 load_head(const Task& task, int index) const {
    return HeadWords<Width>(parameters_.rope, layer_.head_dim).load(find_head(task, index));
  }

  // Brings the task's heads to the exchange, doing the work of rope_store if fused. A new FP8 key and value take
  // half of their rows, where they lie as in a block.
  template <typename In>
  __device__ void load_heads(uint4 next) {
    const HeadShare<In, Width> share(parameters_.rope, layer_.head_dim, reach_.last_key);
    const int count = kFirstQuery + task_.row_count;
    if (round_ == 0) {
      const T* const first = find_head(task_, team());
      await_earlier_kernels();
      next = share.load(first);
    }
#pragma unroll 1
    for (int index = team(); index < count; index += kTeams) {
      const uint4 head = next;
      if (index + kTeams < count) next = share.load(find_head(task_, index + kTeams));
      const HeadKind kind = index == kNewKey     ? HeadKind::kKey
                            : index == kNewValue ? HeadKind::kValue
                                                 : HeadKind::kQuery;
      const Octet result = share.transform(head, kind);
      if (kIsFp8<T> && kind != HeadKind::kQuery) {
        share.narrow_into_block(exchange_.heads, index, result, kind);
      } else {
        const uint4 words = pack<In>(result);
        share.store_in_block(exchange_.heads, index, kIsFp8<T> && kIsBf16<In> ? bf16_to_f16(words) : words);
      }
    }
    sync_readers();
  }

  __device__ void load_query(int step) {
    const int index = kFirstQuery + min(lane() % kDecodeRows, task_.row_count - 1);
    load_matrices(queries_[step], shared_address(exchange_.heads) + chunk_offset(Width, index, 2 * step + lane() / 16));
  }

  // Writes the new key and value into runs of `run_keys` keys and values, clearing the rest of a block that they begin.
  __device__ void write_token(uint4 chunk, std::byte* keys, std::byte* values, unsigned run_keys) const {
    const int key = reach_.last_key % run_keys;
    if (team() < kFirstQuery) own_chunk_of<Width>(team() == kNewKey ? keys : values, key, kIsFp8<T>) = chunk;
    if (key % kBlockKeys != 0) return;
#pragma unroll 1
    for (int later = 1 + team(); later < kBlockKeys; later += kTeams)
      own_chunk_of<Width>(values, key + later, kIsFp8<T>) = {};
  }

  __device__ void attend_tile(Tiles& ring, const Stage& keys, int tile) {
    float scores[kOwnKeys / 8][4];
    const auto query = [&](int step) -> auto& {
      if constexpr (!kKeepsQueries) load_query(step);
      return queries_[step];
    };
    const uint32_t own_keys = keys.tile + warp() * (Tiles::kStageBytes / kQuarters);
    if constexpr (kIsFp8<T>) {
      score_narrow_keys<Width>(scores, query, own_keys);
    } else {
      score_keys<T, Width>(scores, query, own_keys);
    }
    if (!plain_tiles_.contains(tile)) {
      cap_and_mask(scores, parameters_.problem, tile * tile_keys(Width) + warp() * kOwnKeys, sights_);
    }
    const float own_maxima[2] = {row_max(scores, 0), row_max(scores, 1)};
    if (lane() % 4 == 0) {
      exchange_.maxima[row(0)][warp()] = own_maxima[0];
      exchange_.maxima[row(1)][warp()] = own_maxima[1];
    }
    ring.release_after_loads(keys);
    sync_readers();

    float factors[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float4 maxima = *reinterpret_cast<const float4*>(exchange_.maxima[row(half)]);
      const float max = fmaxf(fmaxf(maxima.x, maxima.y), fmaxf(maxima.z, maxima.w));
      factors[half] = softmax_[half].weigh(scores, half, max, parameters_.problem.scoring.scale);
      exchange_.sums[half][warp()][lane()] = quarter_sum<Width>(scores, half, 0);
    }
    uint32_t own[kOwnBlocks][4];
    pack_weights<T>(own, scores);
#pragma unroll
    for (int i = 0; i < kOwnBlocks; ++i) {
      exchange_.weights[kOwnBlocks * warp() + i][lane()] = {own[i][0], own[i][1], own[i][2], own[i][3]};
    }
    scale_rows(sums_, factors);
    const Stage values = ring.next_full();
    sync_readers();

    Weights<Width> weights;
#pragma unroll
    for (int block = 0; block < tile_blocks(Width); ++block) {
      const uint4 words = exchange_.weights[block][lane()];
      weights[block][0] = words.x, weights[block][1] = words.y, weights[block][2] = words.z,
      weights[block][3] = words.w;
    }
    if constexpr (kIsFp8<T>) {
      add_narrow_values<Width>(sums_, weights, values.tile, warp() * kChunks, reach_.blocks_of(tile));
    } else {
      add_values<T, Width>(sums_, weights, values.tile, warp() * kChunks, reach_.blocks_of(tile));
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto& sums = exchange_.sums[half];
      softmax_[half].add(factors[half], {sums[0][lane()], sums[1][lane()], sums[2][lane()], sums[3][lane()]});
    }
    ring.release_after_loads(values);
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
      const Normalizer<T> normalize(parameters_.problem, masses_[half], sinks_[half]);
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
      if (warp() == 0 && lane() % 4 == 0)
        *reinterpret_cast<float2*>(out + Width) = {masses_[half].max, masses_[half].sum};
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

  // A thread for each four elements of a row. The kernel's end waits for this, so many loads are in flight at once.
  __device__ void fold_partials() const {
    constexpr int kPartsAtOnce = 16, kRowThreads = Width / 4;
    const int element = threadIdx.x % kRowThreads * 4, own_part = threadIdx.x % kPartsAtOnce;
    const int stride = partial(1, 0) - partial(0, 0);
    for (int first_row = 0; first_row < task_.row_count; first_row += kReaders / kRowThreads) {
      const int row = first_row + threadIdx.x / kRowThreads;
      const float* in = partial(0, min(row, task_.row_count - 1));
      const float sink = task_.sink(parameters_.problem, row);
      Mass mass;
      float4 total = {};
      for (int left = task_.part_count; left > 0; left -= kPartsAtOnce) {
        const auto* const own = reinterpret_cast<const float2*>(in + own_part * stride + Width);
        const float2 own_mass = own_part < left ? __ldcg(own) : float2{Mass().max, 0};
        float4 sums[kPartsAtOnce];
#pragma unroll
        for (int i = 0; i < kPartsAtOnce; ++i, in += stride) {
          sums[i] = i < left ? __ldcg(reinterpret_cast<const float4*>(in + element)) : float4{};
        }
#pragma unroll
        for (int i = 0; i < kPartsAtOnce; ++i) {
          if (i % 4 == 0 && i >= left) break;
          const Fold fold = fold_mass(mass, {__shfl_sync(kAllLanes, own_mass.x, i, kPartsAtOnce),
                                             __shfl_sync(kAllLanes, own_mass.y, i, kPartsAtOnce)});
          total = {fold(total.x, sums[i].x), fold(total.y, sums[i].y), fold(total.z, sums[i].z),
                   fold(total.w, sums[i].w)};
        }
      }
      if (row >= task_.row_count || element >= layer_.head_dim) continue;
      const Normalizer<T> normalize(parameters_.problem, mass, sink);
      *reinterpret_cast<uint2*>(output(row) + element) = {normalize(total.x, total.y), normalize(total.z, total.w)};
    }
  }

  const Parameters& parameters_;
  const Layer& layer_;
  const unsigned round_;
  const Task& task_;
  Exchange<Width>& exchange_;
  const Sight sights_[2];
  const float sinks_[2];
  const Reach<Width> reach_;
  const PlainTiles plain_tiles_;
  uint32_t queries_[Width / 16][4];
  SegmentSoftmax softmax_[2];
  float sums_[kChunks][4] = {};  // Of the current segment.
  Mass masses_[2];
  float totals_[kChunks][4] = {};  // Of the segments before it.
};

template <typename T, int Width>
__global__ void __launch_bounds__(kThreads, decode_blocks_by_registers(Width, kIsFp8<T>))
    decode(const __grid_constant__ Parameters parameters) {
  extern __shared__ __align__(128) std::byte bytes[];
  auto* const shared = reinterpret_cast<Exchange<Width>*>(bytes);
  admit_next_kernel();
  Ring<Width, kIsFp8<T>> ring(shared + 1, shared->full, shared->empty, parameters.stages);
  if (threadIdx.x == kReaders - 1) shared->tasks[0] = find_task(parameters.problem, 0);
  ring.initialize(parameters.bulk_copies ? 1 : kWarpSize, kReaders);
  if (threadIdx.x >= kReaders) return stream_tiles(parameters, ring);

  uint4 ahead = {};
  for (unsigned round = 0; shared->tasks[round % kKeptTasks].exists(); ++round) {
    Reader<T, Width>(parameters, round, *shared).run(ring, ahead);
  }
  // Blocks without work leave at once, to make room for the next kernel.
  if (blockIdx.x == 0) await_earlier_kernels();
}

}  // namespace

void launch_decode(const Queue& queue, const Problem& problem, const Rope& rope, const Partials& partials,
                   int blocks_per_sm) {
  constexpr int kReservedBytes = 1024;  // By the driver, for each block.
  with_format(problem.layer, [&]<typename T, typename Width>(T, Width) {
    constexpr int kFixedBytes = sizeof(Exchange<Width::value>);
    const int stage_bytes = tile_bytes(Width::value, kIsFp8<T>);
    const int room = (queue.gpu.shared_bytes + kReservedBytes) / blocks_per_sm - kReservedBytes - kFixedBytes;
    const int stages = std::min(std::min(room, kMostRingBytes) / stage_bytes, kMostStages);
    const LaunchShape shape = {dim3(blocks_per_sm * queue.gpu.sm_count), kThreads, kFixedBytes + stages * stage_bytes};
    launch(queue, decode<T, Width::value>, shape, Parameters{problem, rope, partials, stages, queue.gpu.is_hopper()});
  });
}

}  // namespace octavo::cuda::attention
