// What every back end reads from an OctavoProgram.

#pragma once

#include <octavo/backend.h>

#include <span>

namespace octavo::backend {

inline std::span<const OctavoOp* const> ops_of(const OctavoProgram& program) {
  return {program.ops, static_cast<size_t>(program.op_count)};
}

// 0 for a program without logits.
inline int vocabulary_of(const OctavoProgram& program) {
  return program.logits == OCTAVO_NONE ? 0 : program.values[program.logits].width;
}

}  // namespace octavo::backend
