// Prints all that a config.json decides about a program, so that two configs can be compared.
// Usage: program_probe FILE [HF_OVERRIDES]

#include <cstdio>
#include <span>

#include "base/error.h"
#include "base/join.h"
#include "checkpoint/model_config.h"
#include "models/families.h"

namespace octavo {
namespace {

template <typename... Fields>
std::string line(const Fields&... fields) {
  return (format("{} ", fields) + ...) + "\n";
}

std::string describe(const OctavoOp& op) {
  switch (op.kind) {
    case OCTAVO_OP_EMBED: return line("embed", op.embed.scale);
    case OCTAVO_OP_NORM: return line("norm", op.norm.epsilon, op.norm.weight_offset);
    case OCTAVO_OP_LINEAR: return line("linear", op.linear.weight, op.linear.softcap);
    case OCTAVO_OP_ACTIVATION: return line("activation", static_cast<int>(op.activation.kind));
    case OCTAVO_OP_ROPE_STORE:
      return line("rope", op.rope_store.frequencies, op.rope_store.rope_scale, op.rope_store.norm_epsilon);
    case OCTAVO_OP_ATTENTION:
      return line("attention", op.attention.heads, op.attention.cache.group, op.attention.scale, op.attention.softcap);
    case OCTAVO_OP_EXPERTS:
      return line("experts", op.experts.count, op.experts.shared, op.experts.chosen, op.experts.limit,
                  op.experts.renormalise);
    case OCTAVO_OP_DELTA_RULE:
      return line("delta rule", op.delta_rule.key_heads, op.delta_rule.value_heads, op.delta_rule.norm_epsilon);
    default: return line("op", static_cast<int>(op.kind));
  }
}

std::string describe(const Program& program) {
  std::string text = line("context", program.max_model_len);
  for (const OctavoCacheGroup& group : program.cache_groups) {
    text += line("group", group.layers, group.kv_heads, group.head_dim, group.window);
  }
  for (const OctavoOp& op : program.ops) text += describe(op);
  for (const Weight& weight : program.weights) {
    const auto* computed = std::get_if<ComputedRows>(&weight.parts.front().source);
    text += line(weight.name, weight.rows(), weight.columns, weight.bytes(),
                 computed != nullptr ? join(computed->values, " ") : "");
  }
  return text;
}

}  // namespace
}  // namespace octavo

int main(int argc, char** argv) try {
  using namespace octavo;
  const std::span arguments(argv, argc);
  const Config config = load_model_config(arguments[1], {argc > 2 ? arguments[2] : "{}"});
  Builder builder(nullptr, {DType::kBF16, DType::kBF16});
  find_family(config)(config, builder);
  const Program program = std::move(builder).finish();
  std::fputs(describe(program).c_str(), stdout);
  if (const EncoderFamily build_encoder = find_encoder(config)) {
    Builder encoder(nullptr, {DType::kBF16, DType::kBF16});
    build_encoder(config, program.values.front().width, encoder);
    std::fputs(describe(std::move(encoder).finish_encoder()).c_str(), stdout);
  }
  return 0;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
