#pragma once

#include <octavo/backend.h>

#include "cuda/experts/kernels.h"
#include "cuda/linear/linears.h"
#include "cuda/weights.h"

namespace octavo::cuda {

// An op with its addresses resolved.
struct ExpertsCall {
  OctavoExperts op;
  Product router;  // At the most rows.
  Reordering reordering;
  GroupedProduct up, down;  // Without their groups.
  void* out;
};

// Runs a program's mixtures of experts, and owns the memory that they work in.
class Experts {
 public:
  Experts(const OctavoProgram& program, const BatchRow* batch_rows);

  static size_t workspace_bytes(const OctavoProgram& program);

  ExpertsCall resolve(const OctavoProgram& program, const OctavoExperts& op, const Weights& weights, const void* in,
                      void* out) const;

  // Can be captured.
  void mix(const Queue& queue, const Linears& linears, const ExpertsCall& call, int rows) const;

 private:
  // Offsets in the workspace, each with room for the largest op's needs.
  struct Parts {
    size_t totals, scores, shares, visits, tiles, reordered, hidden, results, end;
  };

  static Parts lay_out(const OctavoProgram& program);

  template <typename T>
  T* part(size_t offset) const {
    return reinterpret_cast<T*>(workspace_.get() + offset);
  }

  const BatchRow* batch_rows_;
  Parts parts_;
  DeviceBuffer<std::byte> workspace_;
};

}  // namespace octavo::cuda
