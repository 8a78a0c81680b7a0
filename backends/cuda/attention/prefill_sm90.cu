// Prefill with warpgroup products. One warp streams tiles into a ring. Two warpgroups of 64 rows take turns on the
// tensor cores, so that the softmax of each runs under the products of the other. Queries stay in registers, which
// leaves shared memory to the ring and the folded totals. The sums of the widest heads need those registers, so
// their queries go to shared memory and their totals to global memory. Three more warps widen an FP8 cache's tiles
// where they land, so that the two warpgroups see no difference.

#include <algorithm>
#include <type_traits>

#include "cuda/attention/prefill.cuh"
#include "cuda/attention/ring.cuh"
#include "cuda/attention/sparse/reach.cuh"
#include "cuda/support/launch.cuh"

namespace octavo::cuda::attention {
namespace {

constexpr int kGroupThreads = 4 * kWarpSize;
constexpr int kThreads = kPrefillThreads + kGroupThreads;
constexpr int kStages = 5;
constexpr int kWideningWarps = 3;

template <int Width>
constexpr bool kIsWide = !totals_fit_on_hopper(Width);

template <int Width>
struct Shared {
  std::byte tiles[kStages][tile_bytes(Width)];
  union {
    float4 totals[kIsWide<Width> ? 1 : total_floats(Width) / 4];
    std::byte queries[chunk_offset(Width, kPrefillRows, 0)];  // Laid out as keys are.
  };
  uint64_t landed[kStages], full[kStages], empty[kStages];  // Only FP8 tiles land before they are full.
};

// clang-format off
#define OCTAVO_BIND_1(j) "+f"(sum[j][0]), "+f"(sum[j][1]), "+f"(sum[j][2]), "+f"(sum[j][3])
#define OCTAVO_BIND_4(j) OCTAVO_BIND_1(j), OCTAVO_BIND_1(j + 1), OCTAVO_BIND_1(j + 2), OCTAVO_BIND_1(j + 3)
#define OCTAVO_OPERANDS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int{Accumulate}), "n"(int{Transposed})
#define OCTAVO_FIRST_32 \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define OCTAVO_WGMMA_64(type) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type " {" OCTAVO_FIRST_32 "}, " \
               "{%32, %33, %34, %35}, %36, %37, 1, 1, %38;" \
               : OCTAVO_BIND_4(0), OCTAVO_BIND_4(4) : OCTAVO_OPERANDS)
#define OCTAVO_WGMMA_64_SHARED(type) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type " {" OCTAVO_FIRST_32 "}, " \
               "%32, %33, %34, 1, 1, 0, 0;" \
               : OCTAVO_BIND_4(0), OCTAVO_BIND_4(4) : "l"(a), "l"(b), "n"(int{Accumulate}))
#define OCTAVO_WGMMA_128(type) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32." type "." type " {" OCTAVO_FIRST_32 ", " \
               "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
               "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, " \
               "{%64, %65, %66, %67}, %68, %69, 1, 1, %70;" \
               : OCTAVO_BIND_4(0), OCTAVO_BIND_4(4), OCTAVO_BIND_4(8), OCTAVO_BIND_4(12) : OCTAVO_OPERANDS)
// clang-format on

// sum (64 x 8 N) = or += a (64 x 16, in registers) * b. The rows of b in memory are its columns, unless `Transposed`.
template <typename T, bool Accumulate, bool Transposed, int N>
__device__ void multiply(float (*sum)[4], const uint32_t (&a)[4], uint64_t b) {
  if constexpr (N == 8 && kIsBf16<T>) {
    OCTAVO_WGMMA_64("bf16");
  } else if constexpr (N == 8) {
    OCTAVO_WGMMA_64("f16");
  } else if constexpr (kIsBf16<T>) {
    OCTAVO_WGMMA_128("bf16");
  } else {
    OCTAVO_WGMMA_128("f16");
  }
}

// The same with a in shared memory, for 64 keys.
template <typename T, bool Accumulate>
__device__ void multiply(float (&sum)[8][4], uint64_t a, uint64_t b) {
  if constexpr (kIsBf16<T>) {
    OCTAVO_WGMMA_64_SHARED("bf16");
  } else {
    OCTAVO_WGMMA_64_SHARED("f16");
  }
}

// Describes queries, keys or values laid out as `chunk_offset` says. Descriptors count in chunks.
template <int Width>
__device__ uint64_t describe(uint32_t tile, int key, int chunk) {
  constexpr uint64_t kSwizzle128 = 1, kNext8Keys = chunk_offset(Width, 8, 0) / 16,
                     kNext8Chunks = chunk_offset(Width, 0, 8) / 16;
  const uint32_t low = (kNext8Chunks << 16 | tile / 16 % (1 << 14)) + chunk_offset(Width, key, chunk) / 16;
  return kSwizzle128 << 62 | kNext8Keys << 32 | low;
}

template <int N>
__device__ void pin(float (&sums)[N][4]) {
#pragma unroll
  for (auto& chunk : sums) pin_registers(chunk);
}

// Copies a warp's queries to their rows of `target`. A barrier must come between this and their first product.
template <typename T, int Width, typename Keys>
__device__ void share_queries(const Queries<T, Width, Keys>& queries, uint32_t target) {
  const unsigned lane = threadIdx.x % kWarpSize, row = threadIdx.x % kGroupThreads / kWarpSize * 16 + lane % 16;
#pragma unroll
  for (int step = 0; step < Width / 16; ++step) {
    const uint32_t (&words)[4] = queries.operands[step];
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                     target + chunk_offset(Width, row, 2 * step + lane / 16)),
                 "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                 : "memory");
  }
  fence_async();
}

template <typename T, int Width, typename Keys>
__device__ void start_scores(Scores<Width>& scores, const Queries<T, Width, Keys>& queries, uint32_t shared_queries,
                             uint32_t keys) {
  const auto add_step = [&]<bool Accumulate>(std::bool_constant<Accumulate>, int step) {
    const uint64_t b = describe<Width>(keys, 0, 2 * step);
    if constexpr (kIsWide<Width>) {
      multiply<T, Accumulate>(scores, describe<Width>(shared_queries, 0, 2 * step), b);
    } else {
      multiply<T, Accumulate, false, tile_keys(Width) / 8>(scores, queries.operands[step], b);
    }
  };
  wgmma_fence();
  add_step(std::false_type(), 0);
#pragma unroll
  for (int step = 1; step < Width / 16; ++step) add_step(std::true_type(), step);
  wgmma_commit();
}

template <typename T, int Width, typename Keys>
__device__ void start_values(PrefillRows<T, Width, Keys>& rows, const Weights<Width>& weights, uint32_t values) {
  constexpr int kChunksAtOnce = std::min(Width, 128) / 8;
  pin(rows.sums);
  wgmma_fence();
#pragma unroll
  for (int block = 0; block < tile_blocks(Width); ++block) {
#pragma unroll
    for (int chunk = 0; chunk < Width / 8; chunk += kChunksAtOnce) {
      multiply<T, true, true, kChunksAtOnce>(rows.sums + chunk, weights[block],
                                             describe<Width>(values, block * kBlockKeys, chunk));
    }
  }
  wgmma_commit();
}

// The right to start products, which the two warpgroups pass back and forth.
class Turn {
 public:
  __device__ Turn() : group_(threadIdx.x / kGroupThreads) {
    if (group_ == 1) pass();
  }
  __device__ ~Turn() {
    if (group_ == 0) take();
  }
  __device__ void take() const { sync_threads(1 + group_, kPrefillThreads); }
  __device__ void pass() const {
    asm volatile("bar.arrive %0, %1;" ::"r"(2 - group_), "n"(kPrefillThreads) : "memory");
  }

 private:
  int group_;
};

// Tiles go in the order of their use: each tile's keys come before the previous tile's values.
template <int Width, typename Keys>
__device__ void stream_tiles(const typename Keys::Source& problem, Ring<Width> ring, int bytes) {
  const auto fill = [&](const std::byte* source) {
    ring.fill_in_bulk(ring.next_empty(), source, {0, tile_blocks(Width) - 1}, Eviction::kNormal, bytes);
  };
  await_earlier_kernels();
  for (int round = 0;; ++round) {
    const Task task = find_task(problem, round);
    if (!task.exists()) break;
    const Keys reach(problem, task);
    const auto locate = [&](int tile) { return reach.find(problem, task, tile, threadIdx.x % tile_blocks(Width)); };
    const std::byte* previous = locate(reach.first_tile());
    fill(previous);
    for (int tile = reach.first_tile() + 1; tile < reach.end_tile(); ++tile) {
      const std::byte* const source = locate(tile);
      fill(source);
      fill(previous + bytes);
      previous = source;
    }
    fill(previous + bytes);
  }
}

// The warps take blocks in turn. To them a stage is full once it has landed, and releasing it makes it full to others.
template <int Width, typename Keys>
__device__ void widen_tiles(const typename Keys::Source& problem, Ring<Width> ring) {
  int block = threadIdx.x / kWarpSize % kWideningWarps;
  await_earlier_kernels();
  for (int round = 0;; ++round) {
    const Task task = find_task(problem, round);
    if (!task.exists()) break;
    const Keys reach(problem, task);
    for (int left = 2 * (reach.end_tile() - reach.first_tile()); left > 0; --left) {
      const auto stage = ring.next_full();
#pragma unroll 1
      for (; block < tile_blocks(Width); block += kWideningWarps) {
        widen_in_place<Width, kBlockKeys>(generic_address(stage.tile + block * block_bytes(Width)));
      }
      block -= tile_blocks(Width);
      ring.release_after_loads(stage);
    }
  }
}

template <typename T, int Width, typename Keys>
__device__ void attend_tasks(const typename Keys::Source& problem, Ring<Width>& ring, uint32_t shared_queries,
                             float4* totals) {
  const Turn turn;
  const Task first = find_task(problem, 0);
  await_earlier_kernels();
  if (!first.exists()) return;
  LoadedQueries<T, Width, Keys> loaded(problem, first);

  for (int round = 0;; ++round) {
    const Queries<T, Width, Keys> queries(problem.layer, loaded);
    if constexpr (kIsWide<Width>) share_queries(queries, shared_queries);
    PrefillRows<T, Width, Keys> rows(problem, queries.reach, totals);
    Scores<Width> scores;
    Weights<Width> weights;
    const auto first_keys = ring.next_full();
    turn.take();
    start_scores(scores, queries, shared_queries, first_keys.tile);
    turn.pass();
    wgmma_await<0>();
    pin(scores);
    ring.release(first_keys);
    rows.weigh(scores, queries.reach.first_tile(), queries);
    pack_weights<T>(weights, scores);

    auto upcoming = ring.next_full();  // The next keys, or the last values.
    for (int tile = queries.reach.first_tile() + 1; tile < queries.reach.end_tile(); ++tile) {
      const auto keys = upcoming;
      turn.take();
      start_scores(scores, queries, shared_queries, keys.tile);
      const auto values = ring.next_full();
      start_values(rows, weights, values.tile);
      turn.pass();
      wgmma_await<1>();
      pin(scores);
      ring.release(keys);
      rows.weigh(scores, tile, queries);
      pin(scores);
      // The branch in this wait also sways where the assembler puts the softmax, which is worth a few percent.
      upcoming = ring.next_full();
      wgmma_await<0>();
      pin(rows.sums);
      ring.release(values);
      pack_weights<T>(weights, scores);
      rows.rescale(tile);
    }

    // The next task is found under the last product, and its queries load under the stores if registers allow.
    const Task task = find_task(problem, round), next = find_task(problem, round + 1);
    const auto last_values = upcoming;
    turn.take();
    start_values(rows, weights, last_values.tile);
    turn.pass();
    wgmma_await<0>();
    pin(rows.sums);
    ring.release(last_values);
    if constexpr (!kIsWide<Width>) loaded = {problem, next.exists() ? next : task};
    rows.store(task);
    if (!next.exists()) return;
    if constexpr (kIsWide<Width>) loaded = {problem, next};
  }
}

template <typename T, int Width, typename Keys>
__global__ void __launch_bounds__(kThreads, 1)
    prefill(const __grid_constant__ typename Keys::Source problem, float* totals) {
  // The swizzle repeats every 1,024 bytes of shared memory.
  extern __shared__ __align__(1024) std::byte bytes[];
  auto& shared = *reinterpret_cast<Shared<Width>*>(bytes);
  admit_next_kernel();
  Ring<Width> ring(shared.tiles, shared.full, shared.empty, kStages);
  if (kIsFp8<T> && threadIdx.x < kStages) barrier_init(shared_address(shared.landed + threadIdx.x), 1);
  ring.initialize(kIsFp8<T> ? kWideningWarps * kWarpSize : 1, kPrefillWarps);
  if (threadIdx.x >= kPrefillThreads) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (threadIdx.x < kPrefillThreads + kWarpSize) {
      stream_tiles<Width, Keys>(problem, {shared.tiles, kIsFp8<T> ? shared.landed : shared.full, shared.empty, kStages},
                                block_bytes(Width, kIsFp8<T>));
    } else if constexpr (kIsFp8<T>) {
      widen_tiles<Width, Keys>(problem, {shared.tiles, shared.landed, shared.full, kStages});
    }
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    // The shuffle tells the compiler that the descriptors can live in uniform registers.
    const unsigned first_row = __shfl_sync(kAllLanes, threadIdx.x / kGroupThreads, 0) * (kPrefillRows / 2);
    attend_tasks<T, Width, Keys>(problem, ring, shared_address(shared.queries) + chunk_offset(Width, first_row, 0),
                                 kIsWide<Width> ? own_totals<Width>(totals) : shared.totals);
  }
}

template <template <int> typename Keys, typename Source>
void launch_tasks(const Queue& queue, const Source& problem, int blocks, float* totals) {
  with_format(problem.layer, [&]<typename T, typename Width>(T, Width) {
    launch(queue, prefill<T, Width::value, Keys<Width::value>>, {dim3(blocks), kThreads, sizeof(Shared<Width::value>)},
           problem, totals);
  });
}

}  // namespace

void launch_prefill_sm90(const Queue& queue, const Problem& problem, float* totals) {
  launch_tasks<DenseReach>(queue, problem, queue.gpu.sm_count, totals);
}

void launch_prefill_sm90(const Queue& queue, const SparseProblem& problem) {
  launch_tasks<SparseReach>(queue, problem, problem.tasks(), nullptr);
}

}  // namespace octavo::cuda::attention
