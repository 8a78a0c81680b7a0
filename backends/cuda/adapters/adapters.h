#pragma once

#include <octavo/backend.h>

#include <map>
#include <span>
#include <vector>

#include "cuda/adapters/kernels.h"
#include "cuda/slots.h"
#include "cuda/support/device_list.h"

namespace octavo::cuda {

// A program's banks of adapters, and which of a step's rows use each.
class Adapters {
 public:
  static uint64_t workspace_bytes(const OctavoProgram& program);

  explicit Adapters(const OctavoProgram& program);

  // `out` holds the op's base when its kernels run.
  adapters::Problem resolve(const OctavoProgram& program, const OctavoAdapt& op, const void* in, void* out) const;

  // The most tiles that so many rows can need.
  int tiles_for(int rows) const;

  // Once for each step, before its launches and outside any capture. Returns whether any row has an adapter. It waits
  // for the device only if a bank changes.
  bool plan(const Queue& queue, const OctavoStep& step, RowCounts padded);

 private:
  // A bank has room for the highest rank at every site: its `down`, and then its `up`.
  struct Site {
    int depth, width;
    size_t down, up;
  };
  struct Layout {
    explicit Layout(const OctavoProgram& program);

    int banks, rank_steps;
    std::map<int32_t, Site> sites;
    int site_count = 0;
    size_t bank_elements = 0;
    size_t sums = 0;
  };

  void fill_bank(cudaStream_t stream, const OctavoBankUpdate& update);
  std::vector<adapters::Tile> make_tiles(std::span<const OctavoSpan> spans, OctavoRows rows, int padded) const;

  Layout layout_;
  std::vector<int32_t> slot_banks_;
  DeviceBuffer<uint16_t> banks_;
  DeviceBuffer<adapters::Header> headers_;
  DeviceBuffer<float> sums_;
  std::map<OctavoRows, DeviceList<adapters::Tile>> tiles_;
};

}  // namespace octavo::cuda
