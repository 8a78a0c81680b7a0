// A config.json, from which programs are built; or an adapter_config.json.

#include "base/error.h"
#include "checkpoint/lora_config.h"
#include "checkpoint/model_config.h"
#include "fuzz/target.h"
#include "models/families.h"
#include "program/arena.h"
#include "support/scratch.h"

namespace octavo::fuzz {

void check(std::string_view input) try {
  static const test::Scratch folder;
  const std::filesystem::path file = folder.write("config.json", input);
  const Config config = load_model_config(file, {});
  if (config.has("peft_type")) {
    OCTAVO_CHECK(LoraConfig(file).rank_of("model.layers.0.mlp.up_proj") > 0);
    return;
  }
  BuildOptions options = {DType::kBF16, DType::kBF16};
  options.quantization.stored = Quantization(config);
  Builder builder(nullptr, options);
  find_family(config)(config, builder);
  Program program = std::move(builder).finish();
  OCTAVO_CHECK(program.max_model_len > 0 && plan_arena(program, {.tokens = 64, .outputs = 8}) > 0);
  if (const EncoderFamily build_encoder = find_encoder(config)) {
    Builder encoder(nullptr, {DType::kBF16, DType::kBF16});
    build_encoder(config, program.values.front().width, encoder);
    OCTAVO_CHECK(!std::move(encoder).finish_encoder().ops.empty());
  }
} catch (const Error&) {  // NOLINT(bugprone-empty-catch): a refusal is no fault.
}

}  // namespace octavo::fuzz
