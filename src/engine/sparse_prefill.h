// Settles what the --sparse-prefill flags leave open. Bad ones throw InvalidArgument.

#pragma once

#include "engine/options.h"
#include "program/patterns.h"
#include "step/sparse.h"

namespace octavo {

void check_sparse_options(const EngineOptions& options);

SparseChunks choose_chunks(const EngineOptions& options, const OctavoDeviceInfo& device);

// Does nothing if prefill is dense. A bad file throws LoadError.
void make_sparse(const EngineOptions& options, Program& program, TensorRank rank);

}  // namespace octavo
