// From the ways in which checkpoints store a mixture of experts to the one that OctavoExperts takes.

#pragma once

#include <array>
#include <optional>
#include <string>

#include "program/matrix_source.h"
#include "program/share.h"

namespace octavo {

// The experts are modules 0, 1, ... of `module`, or else are fused in its tensors gate_up_proj and
// down_proj, whichever the checkpoint has.
struct ExpertsSpec {
  std::string router;
  std::string module;
  int count = 0;
  int chosen = 0;
  int inner = 0;
  bool renormalise = true;
  float limit = 0;
  std::array<std::string, 3> projections = {"gate_proj", "up_proj", "down_proj"};  // Of an unfused expert.
  // gpt-oss's way: fused and biased, with the gate's rows between the others, and transposed unless packed.
  bool interleaved = false;
  bool made_up_packed = false;  // Whether to make up MXFP4 weights. Stored ones speak for themselves.
  // An MLP as wide as `shared` experts, and a linear that gives its one score.
  int shared = 0;
  std::string shared_module;
  std::string shared_router;
};

struct ExpertWeights {
  Weight router, up, down;
  std::optional<Weight> order, router_bias, up_bias, down_bias;
  // The spec's; or none if they are stored unlike the routed ones, and must be a layer of their own.
  int shared = 0;
};

// A rank has a part of each expert, and the ranks' results add up to the whole. The stacked matrices
// must have few enough rows for an int.
ExpertWeights take_experts(MatrixSource& matrices, const ExpertsSpec& spec, int hidden, TensorRank rank);

}  // namespace octavo
