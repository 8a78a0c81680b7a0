#include "conformance/harness/inputs.h"

namespace octavo::conformance {
namespace {

// `number_of` takes a token and a column, in order.
template <typename NumberOf>
int add_table(Program& program, int width, NumberOf number_of) {
  Weight table{kVocabulary, width, program.dtype};
  table.data.reserve(static_cast<size_t>(kVocabulary) * width);
  for (int token = 0; token < kVocabulary; ++token) {
    for (int column = 0; column < width; ++column)
      table.data.push_back(token == kPoison ? NAN : number_of(token, column));
  }
  round_to(program.dtype, table.data);
  return program.keep(std::move(table));
}

}  // namespace

int add_uneven_table(Program& program, int width) {
  Random random(program.weights.size());
  float size = 0;
  return add_table(program, width, [&](int token, int column) {
    if (token % 23 == 1 || (token % 23 == 2 && column / 128 % 2 == 0)) return 0.0F;
    if (column % 32 == 0) size = std::exp2(0.8F * random.centred() + 0.6F - static_cast<float>(token % 5));
    return size * random.centred();
  });
}

int add_one_hot_table(Program& program, int width) {
  return add_table(program, width, [&](int token, int column) { return column == token % width ? 1.0F : 0.0F; });
}

int add_extreme_table(Program& program, int width) {
  Random random(width);
  return add_table(program, width, [&](int token, int column) {
    const uint64_t choice = token % 4 < 2 ? token : token % 4 == 2 ? column : random.bits();
    return choice % 2 == 0 ? 3.0F : -3.0F;
  });
}

}  // namespace octavo::conformance
