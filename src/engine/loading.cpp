#include "engine/loading.h"

#include <chrono>
#include <future>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/hub/hub.h"
#include "checkpoint/model_config.h"
#include "engine/deployment.h"
#include "models/families.h"

namespace octavo {
namespace {

// Of the model, and of its tokenizer.
std::pair<std::filesystem::path, std::filesystem::path> locate_folders(const EngineOptions& options, bool weights) {
  const auto locate = [&](HubRequest request) {
    request.cache = options.download_dir;
    request.token = options.hf_token;
    return locate_model(request);
  };
  const std::string& source = options.tokenizer.empty() ? options.model : options.tokenizer;
  const bool is_apart = source != options.model || !options.tokenizer_revision.empty();
  const bool wanted = !options.skip_tokenizer_init;
  const std::filesystem::path folder = locate({options.model, options.revision, weights, wanted && !is_apart});
  return {folder, wanted && is_apart ? locate({source, options.tokenizer_revision, false, true}) : folder};
}

Config read_config(const EngineOptions& options, const std::filesystem::path& folder) {
  return load_model_config(folder / "config.json", {options.hf_overrides, options.rope_scaling, options.rope_theta});
}

// A model that is ready to be loaded.
struct Prepared {
  Device device;
  Program program;
  MemoryPlan memory;
};

// Without a checkpoint, the weights are made up.
Prepared prepare(const EngineOptions& options, const Config& config, const Checkpoint* checkpoint) {
  const Family family = find_family(config);
  Quantization stored(config);
  Device device = Device::open(options.device);
  const OctavoDeviceInfo info = device.describe();
  Builder builder(checkpoint == nullptr ? nullptr : &checkpoint->tensors(),
                  choose_build(options, config, std::move(stored), info));
  family(config, builder);
  Program program = std::move(builder).finish();

  const OctavoLimits limits = choose_limits(options, program, info);
  const OctavoFootprint footprint = measure(device, program, limits);
  MemoryPlan memory =
      plan_memory(options, info, limits, footprint, describe_cache(options, program, limits, footprint));
  return {std::move(device), std::move(program), std::move(memory)};
}

// Loads the weights, and gives the cache what they leave.
LoadedModel deploy(const EngineOptions& options, Prepared prepared) {
  MemoryPlan& plan = prepared.memory;
  plan.require_fit();
  const OctavoLimits limits = plan.limits;
  ModelInfo info = {.device = plan.device.name,
                    .dtype = std::string(name_of(prepared.program.dtype)),
                    .vocab_size = prepared.program.vocab_size(),
                    .max_logprobs = limits.top_logprobs,
                    .page_size = limits.page_size};
  SchedulerOptions scheduling = {
      .slots = limits.slots,
      .step_tokens = limits.tokens,
      .step_outputs = limits.outputs,
      .span_tokens = options.long_prefill_token_threshold,
      .attention_parity = attention_parity(prepared.program),
  };

  Worker worker(std::move(prepared.device), std::move(prepared.program), limits);
  // The footprint is an estimate, and others may have taken memory meanwhile.
  const uint64_t expected = plan.device.free_bytes - plan.footprint.weight_bytes - plan.footprint.workspace_bytes;
  if (const uint64_t left = worker.device().describe().free_bytes; left < expected) {
    plan.device.free_bytes -= expected - left;
    plan = plan_memory(options, plan.device, limits, plan.footprint, plan.cache);
    plan.require_fit();
  }
  worker.allocate_cache(plan.cache);
  info.max_model_len = plan.longest_context;
  scheduling.cache = plan.cache;
  return {std::move(info), std::nullopt, std::move(worker), std::move(scheduling), std::move(plan)};
}

void report(const LoadedModel& model, std::chrono::duration<double> elapsed) {
  const auto& [device, limits, footprint, cache, longest_context, refusal] = model.memory;
  if (const std::string& reason = model.worker.device().passed_over(); !reason.empty()) {
    log_info("Not using a GPU ({})", reason);
  }
  if (device.keeps_rule == 0) log_warning("On this device, an answer may depend on the other requests");
  if (longest_context < limits.positions) {
    log_warning("The cache is too small for the model's {} positions: --max-model-len is {}", limits.positions,
                longest_context);
  }
  log_info("Loaded {} of {} weights on {} in {:.2f} s", format_bytes(footprint.weight_bytes), model.info.dtype,
           model.info.device, elapsed.count());
  log_info("The cache has {} for {} tokens, in pages of {}; a sequence may have {}",
           format_bytes(cache.pages * footprint.page_bytes), model.memory.cache_tokens(), cache.page_size,
           longest_context);
  if (cache.host_pages > 0) {
    log_info("The host keeps {} more, for {} tokens", format_bytes(cache.host_pages * footprint.page_bytes),
             cache.host_tokens());
  }
}

}  // namespace

MemoryPlan plan_model(EngineOptions options) {
  check_options(options);
  options.skip_tokenizer_init = true;
  const Config config = read_config(options, locate_folders(options, false).first);
  return prepare(options, config, nullptr).memory;
}

LoadedModel load_model(const EngineOptions& options) {
  check_options(options);
  const bool has_weights = options.load_format != "dummy";
  const auto [folder, tokenizer_folder] = locate_folders(options, has_weights);
  const auto start = std::chrono::steady_clock::now();

  // What is quick to refuse comes first. The tokenizer is read while the device starts.
  const Config config = read_config(options, folder);
  find_family(config);
  const auto checkpoint = has_weights ? std::make_unique<Checkpoint>(folder) : nullptr;
  auto reading_tokenizer = std::async(std::launch::async, [&] {
    return options.skip_tokenizer_init ? std::nullopt : std::optional<Tokenizer>(tokenizer_folder);
  });
  Prepared prepared = prepare(options, config, checkpoint.get());
  std::optional<Tokenizer> tokenizer = reading_tokenizer.get();

  LoadedModel model = deploy(options, std::move(prepared));
  model.tokenizer = std::move(tokenizer);
  model.info.folder = folder;
  model.info.tokenizer_folder = tokenizer_folder;
  read_generation_config(options, config, model.tokenizer ? &*model.tokenizer : nullptr, model.info);
  report(model, std::chrono::steady_clock::now() - start);
  return model;
}

}  // namespace octavo
