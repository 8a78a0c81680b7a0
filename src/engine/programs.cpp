#include "engine/programs.h"

#include <algorithm>
#include <cstdlib>
#include <ranges>
#include <utility>

#include "checkpoint/hub/hub.h"
#include "checkpoint/model_config.h"
#include "engine/deployment.h"
#include "engine/sparse_prefill.h"
#include "engine/speculation_options.h"
#include "models/families.h"
#include "program/stages.h"

namespace octavo {
namespace {

const TensorMap* tensors_of(const Checkpoint* checkpoint) {
  return checkpoint == nullptr ? nullptr : &checkpoint->tensors();
}

// Empty if there is to be one.
std::string why_no_encoder(const EngineOptions& options, const Config& config, const Checkpoint* checkpoint,
                           const OctavoDeviceInfo& device) {
  if (find_encoder(config) == nullptr) {
    return config.has("vision_config")
               ? format("Octavo reads only the text of {} models", config.get<std::string>("model_type"))
               : "the model reads only text";
  }
  if (options.language_model_only) return "--language-model-only is set";
  if (read_image_limit(options) == 0) return "--limit-mm-per-prompt allows none";
  if (device.images == 0) return format("{} does not support them", device.name);
  const auto is_visual = [](const std::string& name) { return name.find("vision_") != std::string::npos; };
  if (checkpoint != nullptr && std::ranges::none_of(checkpoint->tensors() | std::views::keys, is_visual)) {
    return "the checkpoint has no vision tower";
  }
  if (checkpoint == nullptr && !config.has("vision_config")) return "the config has no vision_config";
  return "";
}

// Every rank of the first stage has all of it. It is quantized only as far as it is stored so.
Program build_encoder(const Config& config, const Checkpoint* checkpoint, const BuildOptions& main, int width) {
  BuildOptions options = {main.dtype, main.value_dtype};
  if (checkpoint != nullptr)
    options.quantization = {.stored = main.quantization.stored, .device = main.quantization.device};
  Builder builder(tensors_of(checkpoint), options);
  find_encoder(config)(config, width, builder);
  return std::move(builder).finish_encoder();
}

void check_draft(const Program& draft, const Program& main, const std::string& name) {
  // Sizes of one family pad one vocabulary differently.
  constexpr int kMostPadding = 1024;
  if (std::abs(draft.vocab_size - main.vocab_size) > kMostPadding) {
    throw InvalidArgument(
        "speculative_config",
        "the draft model {} has a vocabulary of {}, but the model's is {}: they must share a tokenizer", name,
        draft.vocab_size, main.vocab_size);
  }
  if (std::ranges::count(draft.ops, OCTAVO_OP_DELTA_RULE, &OctavoOp::kind) > 0) {
    throw InvalidArgument("speculative_config",
                          "the draft model {} has recurrent layers, which only the main model may have: use ngram",
                          name);
  }
}

void add_draft(const EngineOptions& main, const SpeculationOptions& speculation, const OctavoDeviceInfo& device,
               Programs& programs) {
  constexpr int kMostTokens = 2048;
  const bool has_weights = !programs.checkpoints.empty();
  const std::filesystem::path folder =
      locate_model({speculation.model, speculation.revision, has_weights, false, main.download_dir, main.hf_token});
  const Config config = load_model_config(folder / "config.json", {});
  const Checkpoint* checkpoint =
      has_weights ? programs.checkpoints.emplace_back(std::make_unique<Checkpoint>(folder)).get() : nullptr;
  const EngineOptions options = {
      .dtype = main.dtype, .quantization = speculation.quantization, .kv_cache_dtype = main.kv_cache_dtype};
  const Program& draft = programs.draft.emplace(
      build_program(config, checkpoint, choose_build(options, config, Quantization(config), device)));
  check_draft(draft, programs.main, speculation.model);

  const OctavoLimits& limits = programs.limits;
  const int slots = std::min(limits.slots, speculation.most_streams);
  programs.draft_limits = {.slots = slots,
                           .tokens = std::clamp(kMostTokens, slots, limits.tokens),
                           .outputs = slots,
                           .positions = std::min(limits.positions, draft.max_model_len),
                           .page_size = limits.page_size};
}

}  // namespace

Program build_program(const Config& config, const Checkpoint* checkpoint, const BuildOptions& options) {
  Builder builder(tensors_of(checkpoint), options);
  find_family(config)(config, builder);
  return std::move(builder).finish();
}

Programs build_programs(const EngineOptions& options, const Config& config, std::unique_ptr<Checkpoint> checkpoint,
                        const Place& place, const OctavoDeviceInfo& device, const ProgramEdit& edit) {
  const std::optional<SpeculationOptions> speculation = read_speculation(options);
  if (speculation && device.guesses == 0) {
    throw InvalidArgument("speculative_config", "{} does not support --speculative-config", device.name);
  }
  if (options.enable_lora && device.adapters == 0)
    throw InvalidArgument("enable_lora", "{} does not support --enable-lora", device.name);

  Programs programs = {.why_no_encoder = why_no_encoder(options, config, checkpoint.get(), device)};
  BuildOptions build = choose_build(options, config, Quantization(config), device);
  build.rank = {place.tensor_rank(), place.tensor_ranks};
  build.takes_images = programs.why_no_encoder.empty();
  build.takes_adapters = options.enable_lora;
  Program& main = programs.main = build_program(config, checkpoint.get(), build);
  if (build.takes_images && place.stage() == 0) {
    const OctavoInput& input = std::ranges::find(main.ops, OCTAVO_OP_INPUT, &OctavoOp::kind)->input;
    programs.encoder = build_encoder(config, checkpoint.get(), build, main.values[input.out].width);
  }
  edit ? edit(main) : make_sparse(options, main, build.rank);
  keep_stage(main, place.stage(), place.stages);
  programs.limits = choose_limits(options, main, device);
  if (checkpoint) programs.checkpoints.push_back(std::move(checkpoint));
  if (speculation && !speculation->model.empty() && place.rank == place.answering_rank()) {
    add_draft(options, *speculation, device, programs);
  }
  return programs;
}

}  // namespace octavo
