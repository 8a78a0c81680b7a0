#include "program/select_outputs.h"

#include <algorithm>
#include <map>
#include <set>

namespace octavo {
namespace {

bool is_rowwise(const OctavoOp& op) {
  return op.kind == OCTAVO_OP_NORM || op.kind == OCTAVO_OP_LINEAR || op.kind == OCTAVO_OP_ACTIVATION ||
         op.kind == OCTAVO_OP_GATE || op.kind == OCTAVO_OP_EXPERTS || op.kind == OCTAVO_OP_GATHER ||
         op.kind == OCTAVO_OP_SUM || op.kind == OCTAVO_OP_JOIN || op.kind == OCTAVO_OP_ADAPT;
}

}  // namespace

void select_outputs(Program& program) {
  const auto tail = std::find_if_not(program.ops.rbegin(), program.ops.rend(), is_rowwise).base();
  std::set<int32_t> written_earlier;
  for (auto op = program.ops.begin(); op != tail; ++op) {
    for (const int32_t value : values_of(*op)) written_earlier.insert(value);
  }

  std::map<int32_t, int32_t> copies;
  std::vector<OctavoOp> selections;
  for (auto op = tail; op != program.ops.end(); ++op) {
    for (int32_t* value : value_fields(*op)) {
      if (written_earlier.contains(*value) && program.values[*value].rows == OCTAVO_ROWS_TOKENS) {
        const auto [copy, is_new] = copies.try_emplace(*value, static_cast<int32_t>(program.values.size()));
        if (is_new) {
          program.values.push_back(program.values[*value]);
          selections.push_back({.size = sizeof(OctavoOp), .kind = OCTAVO_OP_SELECT, .select = {*value, copy->second}});
        }
        *value = copy->second;
      }
      program.values[*value].rows = OCTAVO_ROWS_OUTPUTS;
    }
  }
  program.ops.insert(tail, selections.begin(), selections.end());
}

}  // namespace octavo
