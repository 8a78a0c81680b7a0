#include "cpu/kv_cache.h"

#include <algorithm>
#include <span>

namespace octavo::cpu {
namespace {

size_t block_bytes(OctavoDType dtype, size_t head_dim) {
  return 2 * round_up(head_dim, kStripWidth) * KvCache::kBlockSize * element_bytes(dtype);
}

}  // namespace

KvCache::KvCache(const OctavoProgram& program, const Pages& pages)
    : pages_(pages),
      dtype_(program.dtype),
      page_size_(program.limits.page_size),
      groups_(program.cache_groups, program.cache_groups + program.cache_group_count) {}

size_t KvCache::page_bytes(const OctavoProgram& program) {
  const int blocks = program.limits.page_size / kBlockSize;
  size_t bytes = 0;
  for (const OctavoCacheGroup& group : std::span(program.cache_groups, program.cache_group_count)) {
    bytes = std::max(bytes, block_bytes(program.dtype, group.head_dim) * blocks * group.kv_heads * group.layers);
  }
  return bytes;
}

std::byte* KvCache::block(const PageTables& pages, OctavoCacheLayer layer, int head, int position) const {
  const OctavoCacheGroup& group = shape(layer);
  const size_t head_index = static_cast<size_t>(layer.layer) * group.kv_heads + head;
  const size_t block_index = (head_index * page_size_ + position % page_size_) / kBlockSize;
  return pages_[pages[layer.group][position / page_size_]] + block_index * block_bytes(dtype_, group.head_dim);
}

void KvCache::store(const Kernels& kernels, const Batch::Row& row, OctavoCacheLayer layer, int head, const float* key,
                    const float* value) const {
  const size_t head_dim = shape(layer).head_dim;
  const size_t place = row.position % kBlockSize;
  std::byte* const start = block(*row.pages, layer, head, row.position);
  with_type(dtype_, [&]<typename T>(T) {
    T narrowed[kMaxHeadDim];
    T* const keys = reinterpret_cast<T*>(start);
    kernels.narrow[dtype_](key, head_dim, narrowed);
    for (size_t i = 0; i < head_dim; ++i) keys[strip_index<T>(i, place)] = narrowed[i];

    T* const values = reinterpret_cast<T*>(start + value_offset(head_dim, 0));
    kernels.narrow[dtype_](value, head_dim, narrowed);
    for (size_t i = 0; i < head_dim; ++i) {
      values[strip_index<T>(i / kStripWidth * kBlockSize + place, i % kStripWidth)] = narrowed[i];
    }
  });
}

}  // namespace octavo::cpu
