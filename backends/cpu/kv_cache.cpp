#include "cpu/kv_cache.h"

#include <algorithm>
#include <span>

namespace octavo::cpu {
namespace {

size_t cached_element_bytes(const OctavoProgram& program) {
  return program.cache_packing == OCTAVO_FP8 ? sizeof(Fp8) : element_bytes(program.dtype);
}

template <typename T>
size_t value_index(size_t dimension, size_t place) {
  return strip_index<T>(dimension / kStripWidth * KvCache::kBlockSize + place, dimension % kStripWidth);
}

}  // namespace

KvCache::KvCache(const OctavoProgram& program, const Pages& pages)
    : pages_(pages),
      dtype_(program.dtype),
      is_fp8_(program.cache_packing == OCTAVO_FP8),
      element_bytes_(cached_element_bytes(program)),
      page_size_(program.limits.page_size),
      groups_(program.cache_groups, program.cache_groups + program.cache_group_count) {}

size_t KvCache::block_bytes(const OctavoProgram& program, int head_dim) {
  return 2 * cached_element_bytes(program) * round_up(head_dim, kStripWidth) * kBlockSize;
}

size_t KvCache::page_bytes(const OctavoProgram& program) {
  const int blocks = program.limits.page_size / kBlockSize;
  size_t bytes = 0;
  for (const OctavoCacheGroup& group : std::span(program.cache_groups, program.cache_group_count)) {
    bytes = std::max(bytes, block_bytes(program, group.head_dim) * blocks * group.kv_heads * group.layers);
  }
  return bytes;
}

std::byte* KvCache::block(const PageTables& pages, OctavoCacheLayer layer, int head, int position) const {
  const OctavoCacheGroup& group = shape(layer);
  const size_t head_index = static_cast<size_t>(layer.layer) * group.kv_heads + head;
  const size_t block_index = (head_index * page_size_ + position % page_size_) / kBlockSize;
  return pages_[pages[layer.group][position / page_size_]] + block_index * block_bytes(group.head_dim);
}

void KvCache::store(const Kernels& kernels, const Batch::Row& row, OctavoCacheLayer layer, int head, const float* key,
                    const float* value) const {
  const size_t head_dim = shape(layer).head_dim;
  const size_t place = row.position % kBlockSize;
  std::byte* const start = block(*row.pages, layer, head, row.position);
  const auto store_as = [&]<typename T>(T) {
    T narrowed[kMaxHeadDim];
    const auto narrow = [&](const float* in, float scale) {
      if constexpr (std::is_same_v<T, Fp8>) {
        kernels.narrow_fp8(in, scale, head_dim, narrowed);
      } else {
        kernels.narrow[dtype_](in, head_dim, narrowed);
      }
    };
    T* const keys = reinterpret_cast<T*>(start);
    narrow(key, layer.key_scale);
    for (size_t i = 0; i < head_dim; ++i) keys[strip_index<T>(i, place)] = narrowed[i];

    T* const values = reinterpret_cast<T*>(start + value_offset(head_dim, 0));
    narrow(value, layer.value_scale);
    for (size_t i = 0; i < head_dim; ++i) values[value_index<T>(i, place)] = narrowed[i];
  };
  if (is_fp8_) return store_as(Fp8{});
  with_type(dtype_, store_as);
}

void KvCache::copy_token(int head_dim, const std::byte* from, int from_place, std::byte* to, int to_place) const {
  const auto copy_as = [&]<typename T>(T) {
    const T* const source = reinterpret_cast<const T*>(from);
    T* const target = reinterpret_cast<T*>(to);
    const size_t values = value_offset(head_dim, 0) / sizeof(T);
    for (int i = 0; i < head_dim; ++i) {
      target[strip_index<T>(i, to_place)] = source[strip_index<T>(i, from_place)];
      target[values + value_index<T>(i, to_place)] = source[values + value_index<T>(i, from_place)];
    }
  };
  if (is_fp8_) return copy_as(Fp8{});
  with_type(dtype_, copy_as);
}

}  // namespace octavo::cpu
