#include "cpu/kv_cache.h"

#include <algorithm>
#include <string>

#include "common/entry.h"

namespace octavo::cpu {

KvCache::KvCache(const OctavoProgram& program)
    : dtype_(program.dtype),
      page_size_(program.limits.page_size),
      groups_(program.cache_groups, program.cache_groups + program.cache_group_count) {
  if (page_size_ <= 0 || page_size_ % kBlockSize != 0) {
    throw backend::Failure(OCTAVO_UNSUPPORTED, "the CPU back end needs a page size that is a multiple of " +
                                                   std::to_string(kBlockSize) + ", not " + std::to_string(page_size_));
  }
  for (const OctavoCacheGroup& group : groups_) {
    if (group.head_dim > kMaxHeadDim) {
      throw backend::Failure(OCTAVO_UNSUPPORTED, "the CPU back end needs a head size of at most " +
                                                     std::to_string(kMaxHeadDim) + ", not " +
                                                     std::to_string(group.head_dim));
    }
    const uint64_t bytes = block_bytes(group.head_dim) * (page_size_ / kBlockSize) * group.kv_heads * group.layers;
    page_bytes_ = std::max(page_bytes_, bytes);
  }
}

void KvCache::allocate(int pages) { memory_ = Memory(pages * page_bytes_, "the KV cache"); }

std::byte* KvCache::block(const PageTables& pages, OctavoCacheLayer layer, int head, int position) const {
  const OctavoCacheGroup& group = shape(layer);
  const size_t head_index = static_cast<size_t>(layer.layer) * group.kv_heads + head;
  const size_t block_index = (head_index * page_size_ + position % page_size_) / kBlockSize;
  return memory_.data() + pages[layer.group][position / page_size_] * page_bytes_ +
         block_index * block_bytes(group.head_dim);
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
