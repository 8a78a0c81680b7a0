// Sparse prefill, as far as scheduling and reporting know of it.

#pragma once

#include <octavo/backend.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "step/indivisible.h"

namespace octavo {

// Where prompts are cut. It depends on nothing but positions, so that a prompt always has the same chunks.
struct SparseChunks {
  // With fewer rows, estimating costs about as much as it saves.
  static constexpr int kShortest = 2 * OCTAVO_SPARSE_TILE;
  // A prompt's last tokens ask the question and begin the answer, so they stay dense, from the start of their tile.
  static constexpr int kDenseEnd = 64;

  int length = 0;  // 0 if prefill is dense.
  int start = 0;   // Both are multiples of OCTAVO_SPARSE_TILE.

  std::vector<Indivisible> of_prompt(int tokens) const {
    std::vector<Indivisible> chunks;
    const int end = (tokens - kDenseEnd) / OCTAVO_SPARSE_TILE * OCTAVO_SPARSE_TILE;
    // The dense end takes a step of its own, which a short first chunk would not pay for.
    if (end - start < length / 4) return chunks;
    for (int begin = start; length > 0 && begin + kShortest <= end; begin += length) {
      chunks.push_back({begin, std::min(begin + length, end), Indivisible::Kind::kSparseChunk});
    }
    return chunks;
  }
};

// As OctavoAnswers counts them.
struct SparseTally {
  uint64_t kept_keys = 0;
  uint64_t causal_keys = 0;
};

}  // namespace octavo
