#include "ascend/cache.h"

#include "ascend/device.h"

namespace octavo::ascend {
namespace {

size_t plane_bytes(const OctavoProgram& program, const OctavoCacheGroup& group) {
  return bytes_of(to_cann(program.dtype), int64_t{program.limits.page_size} * group.kv_heads * group.head_dim);
}

}  // namespace

Cache::Cache(const Cann& cann, Stream& stream, const OctavoProgram& program)
    : cann_(cann),
      stream_(stream),
      dtype_(to_cann(program.dtype)),
      blocks_in_page_(program.limits.page_size / kBlockSize) {
  for (const OctavoCacheGroup& group : std::span(program.cache_groups, program.cache_group_count)) {
    first_planes_.push_back(planes_.size());
    tables_.emplace_back(program.limits.slots);
    for (int plane = 0; plane < 2 * group.layers; ++plane) {
      planes_.push_back({int64_t{group.kv_heads} * group.head_dim, page_bytes_, plane_bytes(program, group)});
      page_bytes_ += planes_.back().bytes;
    }
  }
}

size_t Cache::page_bytes(const OctavoProgram& program) {
  size_t bytes = 0;
  for (const OctavoCacheGroup& group : std::span(program.cache_groups, program.cache_group_count)) {
    bytes += 2 * plane_bytes(program, group) * group.layers;
  }
  return bytes;
}

void Cache::allocate(int pages, int host_pages) {
  pages_ = pages;
  memory_ = Memory::on_device(cann_, pages * page_bytes_);
  host_memory_ = Memory::pinned(cann_, host_pages * page_bytes_);
  // CANN does not say that attention reads nothing past a sequence's end, and a NaN there would survive its mask.
  if (memory_.size() > 0) stream_.zero(memory_.data(), memory_.size());
  stream_.synchronize();
}

void Cache::update(std::span<const OctavoPageUpdate> updates) {
  for (const OctavoPageUpdate& update : updates) {
    std::vector<int32_t>& table = tables_[update.group][update.slot];
    if (update.index >= std::ssize(table)) table.resize(update.index + 1);
    table[update.index] = update.page;
  }
}

// Those that might run beside the spans run before them, like the rest.
void Cache::copy(std::span<const OctavoCopy> copies) {
  for (const auto& [kind, from, to] : copies) {
    for (const Plane& plane : planes_) {
      const auto on_device = [&](int page) { return memory_.data() + pages_ * plane.offset + page * plane.bytes; };
      const auto on_host = [&](int page) { return host_memory_.data() + page * page_bytes_ + plane.offset; };
      if (kind == OCTAVO_CLONE) {
        stream_.copy_bytes(on_device(to), on_device(from), plane.bytes, ACL_MEMCPY_DEVICE_TO_DEVICE);
      } else if (kind == OCTAVO_SAVE || kind == OCTAVO_SAVE_BESIDE) {
        stream_.copy_bytes(on_host(to), on_device(from), plane.bytes, ACL_MEMCPY_DEVICE_TO_HOST);
      } else {
        stream_.copy_bytes(on_device(to), on_host(from), plane.bytes, ACL_MEMCPY_HOST_TO_DEVICE);
      }
    }
  }
}

int32_t Cache::block(int slot, int group, int index) const {
  return tables_[group][slot].at(index / blocks_in_page_) * blocks_in_page_ + index % blocks_in_page_;
}

Tensor Cache::plane(const OctavoCacheLayer& layer, int which) const {
  const Plane& found = planes_[first_planes_[layer.group] + 2 * layer.layer + which];
  return Tensor::dense(memory_.data() + pages_ * found.offset, dtype_, {block_count(), kBlockSize, found.width});
}

}  // namespace octavo::ascend
