#pragma once

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "cuda/support/runtime.h"

namespace octavo::cuda {

// A list at a fixed address on the device. It rarely changes from one decode step to the next, and then is not copied
// again. So many empty items always follow it.
template <typename Item>
class DeviceList {
 public:
  explicit DeviceList(int capacity, int end_marks = 0)
      : end_marks_(end_marks),
        device_(allocate_zeros<Item>(capacity + end_marks)),
        staging_{allocate_pinned<Item>(capacity + end_marks), allocate_pinned<Item>(capacity + end_marks)} {}

  const Item* device() const { return device_.get(); }

  // Once for a step at most, with at most one earlier step in flight.
  void assign(cudaStream_t stream, std::vector<Item> items) {
    if (items == items_) return;
    items_ = std::move(items);
    std::swap(staging_[0], staging_[1]);  // The step in flight may not have read the other yet.
    Item* const staged = staging_[0].get();
    std::fill_n(std::ranges::copy(items_, staged).out, end_marks_, Item());
    check(cudaMemcpyAsync(device_.get(), staged, (items_.size() + end_marks_) * sizeof(Item), cudaMemcpyHostToDevice,
                          stream),
          "copy a list of work");
  }

 private:
  int end_marks_;
  std::vector<Item> items_;
  DeviceBuffer<Item> device_;
  std::array<PinnedBuffer<Item>, 2> staging_;
};

}  // namespace octavo::cuda
