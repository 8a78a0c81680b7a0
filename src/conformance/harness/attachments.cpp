#include "conformance/harness/attachments.h"

namespace octavo::conformance {

Insets with_values(const Program& program, Insets insets, uint64_t seed) {
  const auto op = std::ranges::find(program.ops, OCTAVO_OP_INPUT, &OctavoOp::kind);
  if (op == program.ops.end()) return insets;
  Random random(seed);
  for (Inset& inset : insets) {
    inset.values.resize(static_cast<size_t>(inset.count) * program.values[op->input.out].width);
    for (float& number : inset.values) number = random.centred();
  }
  return insets;
}

const Inset* inset_at(const Insets& insets, int position) {
  const auto found = std::ranges::upper_bound(insets, position, {}, &Inset::end);
  return found != insets.end() && found->first <= position ? &*found : nullptr;
}

Adapter random_adapter(const Program& program, const std::vector<int>& ranks, uint64_t seed) {
  Random random(seed);
  const auto matrix = [&](int rows, int columns) {
    return random_weight(rows, columns, program.dtype, 1 / std::sqrt(static_cast<float>(columns)), 0, random.bits());
  };
  Adapter adapter;
  size_t turn = 0;
  for (const OctavoOp& op : program.ops) {
    for (int part = 0; op.kind == OCTAVO_OP_ADAPT && part < op.adapt.part_count; ++part) {
      const int rank = ranks[turn++ % ranks.size()];
      if (rank == 0) continue;
      Factors& factors = adapter[op.adapt.first_site + part];
      factors.scale = std::exp2(random.centred() / 2) * (turn % 5 == 0 ? -1.0F : 1.0F);
      factors.down = matrix(rank, program.values[op.adapt.in].width);
      factors.up = matrix(op.adapt.widths[part], rank);
    }
  }
  return adapter;
}

}  // namespace octavo::conformance
