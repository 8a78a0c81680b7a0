#pragma once

#include <span>
#include <vector>

#include "ascend/stream.h"

namespace octavo::ascend {

// CANN wants a layer's keys in one dense array of blocks, and its values in another. So a page is not contiguous: it is
// the same blocks of every such plane. Each group has planes of its own, since their shapes may differ.
class Cache {
 public:
  Cache(const Cann& cann, Stream& stream, const OctavoProgram& program);

  static size_t page_bytes(const OctavoProgram& program);

  void allocate(int pages, int host_pages);
  void update(std::span<const OctavoPageUpdate> updates);
  void copy(std::span<const OctavoCopy> copies);

  int64_t block_count() const { return int64_t{pages_} * blocks_in_page_; }
  // The block that has a slot's positions from index * kBlockSize.
  int32_t block(int slot, int group, int index) const;

  // [blocks, kBlockSize, KV heads * head size]
  Tensor keys(const OctavoCacheLayer& layer) const { return plane(layer, 0); }
  Tensor values(const OctavoCacheLayer& layer) const { return plane(layer, 1); }

 private:
  struct Plane {
    int64_t width;
    size_t offset, bytes;  // Of its part of a page, as the host keeps one.
  };

  Tensor plane(const OctavoCacheLayer& layer, int which) const;

  const Cann& cann_;
  Stream& stream_;
  aclDataType dtype_;
  int blocks_in_page_, pages_ = 0;
  size_t page_bytes_ = 0;
  std::vector<Plane> planes_;
  std::vector<size_t> first_planes_;                       // By group.
  std::vector<std::vector<std::vector<int32_t>>> tables_;  // By group, slot and index.
  Memory memory_, host_memory_;
};

}  // namespace octavo::ascend
