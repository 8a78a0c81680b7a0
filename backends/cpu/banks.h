#pragma once

#include <octavo/backend.h>

#include <map>
#include <vector>

#include "cpu/memory.h"
#include "cpu/thread_pool.h"

namespace octavo::cpu {

// What a bank holds for one OctavoAdapt, in the program's dtype. Zeros fill them out.
//
// The parts' `down` matrices are stacked, each from the start of a strip, so that one product takes them all. Its
// result is a row's `middle`, of which each part's `up` then takes its own columns. Those are in panels, as weights
// are.
struct Factors {
  struct Part {
    int rank = 0;  // 0 if the adapter leaves the part alone.
    float scale = 0;
    int first_strip = 0;  // In `down`.
    std::byte* up = nullptr;
    size_t up_panel_bytes = 0;
  };

  std::byte* down = nullptr;
  size_t down_strip_bytes = 0;
  int down_strips = 0;
  Part parts[OCTAVO_ADAPTED_PARTS];
};

// The adapters that are on the device. Each bank has room for the largest rank at every site.
class Banks {
 public:
  // A copy of an OctavoBankUpdate, which waits for its step.
  struct Update {
    struct Site {
      int op, part, rank;
      float scale;
      std::vector<std::byte> down, up;
    };

    int bank;
    std::vector<Site> sites;
  };

  explicit Banks(const OctavoProgram& program);

  static size_t bytes(const OctavoProgram& program);

  Update copy(const OctavoBankUpdate& update) const;
  void apply(const Update& update, ThreadPool& pool);

  // The op's factors in each bank.
  const std::vector<Factors>& factors(const OctavoAdapt& op) const { return ops_[sites_.at(op.first_site).op].banks; }

 private:
  struct Op {
    OctavoAdapt shape;
    int in_width;
    std::vector<Factors> banks;
  };
  struct Place {
    int op, part;
  };

  OctavoDType dtype_;
  int bank_count_, most_rank_;
  Memory memory_;
  std::vector<Op> ops_;
  std::map<int, Place> sites_;
};

}  // namespace octavo::cpu
