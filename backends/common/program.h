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

// 0 for a program without an OctavoInput.
inline int inset_width_of(const OctavoProgram& program) {
  for (const OctavoOp* op : ops_of(program)) {
    if (op->kind == OCTAVO_OP_INPUT) return program.values[op->input.out].width;
  }
  return 0;
}

}  // namespace octavo::backend
