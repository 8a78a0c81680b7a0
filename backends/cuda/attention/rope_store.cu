#include "cuda/attention/addressing.cuh"
#include "cuda/attention/rope.cuh"
#include "cuda/support/launch.cuh"

namespace octavo::cuda::attention {
namespace {

constexpr int kThreads = 128;
constexpr int kHeadsInFlight = 3;  // For each thread.

// A token that begins a block clears the values that its span will not write.
template <typename T, int Width>
__device__ void clear_rest_of_block(const Layer& layer, int rows, std::byte* first_block, size_t head_stride) {
  using Share = HeadShare<T, Width>;
  for (int key = 1 + threadIdx.x / Share::kThreads; key < kBlockKeys; key += kThreads / Share::kThreads) {
    const int row = blockIdx.x + key;
    if (row < rows && layer.rows[row].slot == layer.rows[blockIdx.x].slot) continue;
    for (int head = 0; head < layer.kv_heads; ++head) {
      own_chunk_of<Width>(first_block + head * head_stride + layer.block_stride / 2, key, layer.fp8) = {};
    }
  }
}

// A block for each token.
template <typename T, int Width>
__global__ void __launch_bounds__(kThreads)
    rope_store(const __grid_constant__ Layer layer, const __grid_constant__ Rope rope, T* queries, int rows) {
  using Share = HeadShare<T, Width>;
  constexpr int kHeadsAtOnce = kThreads / Share::kThreads;
  admit_next_kernel();
  const BatchRow row = layer.rows[blockIdx.x];
  if (row.slot < 0) return await_earlier_kernels();

  const Share share(rope, layer.head_dim, row.position);
  std::byte* const first_block = find_block(layer, row.slot, 0, row.position / kBlockKeys);
  const size_t head_stride = layer.by_page_blocks.value() * layer.block_stride;
  const int key = row.position % kBlockKeys;
  const int first_value = layer.heads + layer.kv_heads, head_count = first_value + layer.kv_heads;
  const T* const in = static_cast<const T*>(rope.in) + static_cast<size_t>(blockIdx.x) * head_count * layer.head_dim;
  T* const out = queries + static_cast<size_t>(blockIdx.x) * layer.heads * layer.head_dim;
  await_earlier_kernels();

  for (int first = threadIdx.x / Share::kThreads; first < head_count; first += kHeadsInFlight * kHeadsAtOnce) {
    uint4 loaded[kHeadsInFlight];
#pragma unroll
    for (int i = 0; i < kHeadsInFlight; ++i) {
      loaded[i] = share.load(in + min(first + i * kHeadsAtOnce, head_count - 1) * layer.head_dim);
    }
#pragma unroll
    for (int i = 0; i < kHeadsInFlight; ++i) {
      const int head = first + i * kHeadsAtOnce;
      if (head >= head_count) break;
      const HeadKind kind = head < layer.heads   ? HeadKind::kQuery
                            : head < first_value ? HeadKind::kKey
                                                 : HeadKind::kValue;
      const Octet result = share.transform(loaded[i], kind);
      if (kind == HeadKind::kQuery) {
        share.store(out + head * layer.head_dim, pack<T>(result));
        continue;
      }
      const size_t offset = kind == HeadKind::kKey ? (head - layer.heads) * head_stride
                                                   : (head - first_value) * head_stride + layer.block_stride / 2;
      if (layer.fp8) {
        share.narrow_into_block(first_block + offset, key, result, kind);
      } else {
        share.store_in_block(first_block + offset, key, pack<T>(result));
      }
    }
  }
  if (key == 0) clear_rest_of_block<T, Width>(layer, rows, first_block, head_stride);
}

}  // namespace

void launch_rope_store(const Queue& queue, const Layer& layer, const Rope& rope, void* queries, int rows) {
  with_element(layer.dtype, [&]<typename T>(T) {
    with_width(layer, [&]<typename Width>(Width) {
      launch(queue, rope_store<T, Width::value>, {.grid = dim3(rows), .block = kThreads}, layer, rope,
             static_cast<T*>(queries), rows);
    });
  });
}

}  // namespace octavo::cuda::attention
