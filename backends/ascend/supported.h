#pragma once

#include <octavo/backend.h>

#include <span>

namespace octavo::ascend {

inline std::span<const OctavoOp* const> ops_of(const OctavoProgram& program) {
  return {program.ops, static_cast<size_t>(program.op_count)};
}

// Throws a Failure that names the first thing that the back end, or CANN by its documents, cannot do.
void require_support(const OctavoProgram& program);

}  // namespace octavo::ascend
