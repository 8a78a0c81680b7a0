#include "engine/loading.h"

#include <chrono>
#include <future>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/hub/hub.h"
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

Program build_program(const EngineOptions& options, const Config& config, const Checkpoint* checkpoint,
                      const OctavoDeviceInfo& device) {
  const DType dtype = choose_dtype(options, config, device);
  Builder builder(checkpoint == nullptr ? nullptr : &checkpoint->tensors(),
                  {dtype, device.f32_values != 0 ? DType::kF32 : dtype, options.max_model_len});
  find_family(config)(config, builder);
  return std::move(builder).finish();
}

uint64_t weight_bytes(const Program& program) {
  uint64_t bytes = 0;
  for (const Weight& weight : program.weights) bytes += weight.bytes();
  return bytes;
}

// Loads the weights, and gives the cache what they leave.
LoadedModel deploy(const EngineOptions& options, Program program, Device device, const OctavoDeviceInfo& before) {
  if (weight_bytes(program) > before.free_bytes) {
    throw DeviceError("the weights take {} in {}, but {} has only {} free", format_bytes(weight_bytes(program)),
                      name_of(program.dtype), before.name, format_bytes(before.free_bytes));
  }
  const OctavoLimits limits = choose_limits(options, program, before);
  ModelInfo info = {.device = before.name,
                    .dtype = std::string(name_of(program.dtype)),
                    .vocab_size = program.vocab_size(),
                    .max_logprobs = limits.top_logprobs,
                    .page_size = limits.page_size};
  SchedulerOptions scheduling = {
      .cache = {.page_size = limits.page_size,
                .groups = std::vector(program.cache_groups.size(), CacheGroup::full_attention())},
      .slots = limits.slots,
      .step_tokens = limits.tokens,
      .step_outputs = limits.outputs,
      .span_tokens = options.long_prefill_token_threshold,
      .attention_parity = attention_parity(program),
  };

  Worker worker(std::move(device), std::move(program), limits);
  const MemoryUse memory = {before.total_bytes, before.free_bytes, worker.device().describe().free_bytes,
                            before.is_host != 0};
  const auto groups = static_cast<int>(scheduling.cache.groups.size());
  const CacheSize cache = choose_cache_size(options, limits, groups, worker.page_bytes(), memory);
  worker.allocate_cache(cache.pages);
  if (cache.max_model_len < limits.positions) {
    log_warning("The cache is too small for the model's {} positions: --max-model-len is {}", limits.positions,
                cache.max_model_len);
  }
  info.max_model_len = cache.max_model_len;
  scheduling.cache.pages = cache.pages;
  return {std::move(info), std::nullopt, std::move(worker), std::move(scheduling)};
}

void report(const LoadedModel& model, uint64_t weights, std::chrono::duration<double> elapsed) {
  const Device& device = model.worker.device();
  if (!device.passed_over().empty()) log_info("Not using a GPU ({})", device.passed_over());
  if (device.describe().keeps_rule == 0) log_warning("On this device, an answer may depend on the other requests");
  const CacheSpec& cache = model.scheduling.cache;
  log_info("Loaded {} of {} weights on {} in {:.2f} s", format_bytes(weights), model.info.dtype, model.info.device,
           elapsed.count());
  log_info("The cache has {} for {} tokens, in pages of {}; a sequence may have {}",
           format_bytes(cache.pages * model.worker.page_bytes()), cache.pages / cache.groups.size() * cache.page_size,
           cache.page_size, model.info.max_model_len);
}

}  // namespace

LoadedModel load_model(const EngineOptions& options) {
  check_options(options);
  const bool has_weights = options.load_format != "dummy";
  const auto [folder, tokenizer_folder] = locate_folders(options, has_weights);
  const auto start = std::chrono::steady_clock::now();

  // What is quick to refuse comes first. The tokenizer is read while the device starts.
  const Config config = Config::load(folder / "config.json");
  find_family(config);
  const auto checkpoint = has_weights ? std::make_unique<Checkpoint>(folder) : nullptr;
  auto reading_tokenizer = std::async(std::launch::async, [&] {
    return options.skip_tokenizer_init ? std::nullopt : std::optional<Tokenizer>(tokenizer_folder);
  });
  Device device = Device::open(options.device);
  const OctavoDeviceInfo device_info = device.describe();
  Program program = build_program(options, config, checkpoint.get(), device_info);
  std::optional<Tokenizer> tokenizer = reading_tokenizer.get();

  const uint64_t weights = weight_bytes(program);
  LoadedModel model = deploy(options, std::move(program), std::move(device), device_info);
  model.tokenizer = std::move(tokenizer);
  model.info.folder = folder;
  model.info.tokenizer_folder = tokenizer_folder;
  read_generation_config(options, config, model.tokenizer ? &*model.tokenizer : nullptr, model.info);
  report(model, weights, std::chrono::steady_clock::now() - start);
  return model;
}

}  // namespace octavo
