#include "engine/loading.h"

#include <algorithm>
#include <chrono>
#include <future>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/hub/hub.h"
#include "engine/deployment.h"
#include "engine/ranks.h"
#include "engine/sparse_prefill.h"

namespace octavo {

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

MemoryPlan deploy(const EngineOptions& options, Runner& runner) {
  std::vector<Survey> ranks = runner.surveys();
  plan_memory(options, ranks).require_fit();
  runner.load();
  // A footprint is an estimate, and others may have taken memory meanwhile.
  const std::vector<uint64_t> left = runner.free_bytes();
  for (size_t index = 0; Survey& rank : ranks) {
    const uint64_t taken = rank.footprint.weight_bytes + rank.footprint.workspace_bytes;
    rank.device.free_bytes = std::min(rank.device.free_bytes, left[index++] + taken);
  }
  MemoryPlan plan = plan_memory(options, ranks);
  plan.require_fit();
  runner.allocate_cache(plan.cache);
  return plan;
}

SchedulerOptions choose_scheduling(const EngineOptions& options, const MemoryPlan& plan,
                                   const std::vector<Survey>& ranks) {
  return {
      .cache = plan.cache,
      .slots = plan.limits.slots,
      .step_tokens = plan.limits.tokens,
      .step_outputs = plan.limits.outputs,
      .span_tokens = options.long_prefill_token_threshold,
      .attention_parity = std::ranges::min_element(ranks, {}, &Survey::attention_parity)->attention_parity,
      .stages = options.pipeline_parallel_size,
      .banks = plan.limits.banks,
      .tiles = ranks.front().tiles,
  };
}

namespace {

void report(const MemoryPlan& plan, const std::vector<Survey>& ranks, std::chrono::duration<double> elapsed) {
  const auto& [device, limits, footprint, cache, longest_context, refusal] = plan;
  if (const std::string& reason = ranks.front().passed_over; !reason.empty()) log_info("Not using a GPU ({})", reason);
  if (device.keeps_rule == 0) {
    log_warning("{} does not promise batch invariance: an answer may depend on the other requests", device.name);
  }
  if (longest_context < limits.positions) {
    log_warning("The cache is too small for the model's {} positions: --max-model-len is {}", limits.positions,
                longest_context);
  }
  uint64_t page_bytes = 0;
  for (size_t index = 0; const Survey& rank : ranks) {
    log_info("{} {} of {} weights on {} in {:.2f} s", ranks.size() == 1 ? "Loaded" : format("Rank {} loaded", index++),
             format_bytes(rank.footprint.weight_bytes), name_of(rank.dtype), rank.device.name, elapsed.count());
    page_bytes += rank.footprint.page_bytes;
  }
  log_info("The cache has {} for {} tokens, in pages of {}; a sequence may have {}",
           format_bytes(cache.pages * page_bytes), plan.cache_tokens(), cache.page_size, longest_context);
  if (cache.host_pages > 0) {
    log_info("The host keeps {} more, for {} tokens", format_bytes(cache.host_pages * page_bytes), cache.host_tokens());
  }
}

void describe_images(const EngineOptions& options, const Config& config, const Survey& rank, ModelInfo& info) {
  info.tile = rank.tiles.tile;
  info.why_no_images = rank.why_no_encoder;
  if (info.why_no_images.empty()) {
    info.max_images = read_image_limit(options);
    log_info("Images are encoded {} tiles at a time, and the last {} tiles are kept", rank.tiles.tiles_per_step,
             rank.tiles.places);
  } else if (config.has("vision_config")) {
    log_info("Images are refused, because {}", info.why_no_images);
  }
}

void add_speculator(SpeculationOptions options, const std::vector<Survey>& ranks, LoadedModel& model) {
  const auto drafting = std::ranges::find_if(ranks, [](const Survey& rank) { return !rank.draft.groups.empty(); });
  log_info("Up to {} tokens are guessed at once, by {}", options.tokens,
           options.model.empty() ? "n-grams" : options.model);
  model.info.speculative_tokens = options.tokens;
  model.speculator.emplace(std::move(options), drafting == ranks.end() ? DraftSpec() : drafting->draft,
                           model.scheduling.cache, model.info.vocab_size);
}

}  // namespace

MemoryPlan plan_model(EngineOptions options) {
  check_options(options);
  options.skip_tokenizer_init = true;
  const Config config = read_config(options, locate_folders(options, false).first);
  return plan_memory(options, survey_stages(options, config));
}

LoadedModel load_model(const EngineOptions& options) {
  check_options(options);
  const bool has_weights = options.load_format != "dummy";
  const auto [folder, tokenizer_folder] = locate_folders(options, has_weights);
  const auto start = std::chrono::steady_clock::now();

  // What is quick to refuse comes first. The tokenizer is read while the device starts.
  const Config config = read_config(options, folder);
  auto reading_tokenizer = std::async(std::launch::async, [&] {
    return options.skip_tokenizer_init ? std::nullopt : std::optional<Tokenizer>(tokenizer_folder);
  });
  LoadedModel model;
  model.runner = start_runner(options, config, folder);
  model.tokenizer = reading_tokenizer.get();

  const MemoryPlan plan = deploy(options, *model.runner);
  const std::vector<Survey> ranks = model.runner->surveys();
  model.scheduling = choose_scheduling(options, plan, ranks);
  model.info = {.folder = folder,
                .tokenizer_folder = tokenizer_folder,
                .device = ranks.front().device.name,
                .dtype = std::string(name_of(ranks.front().dtype)),
                .vocab_size = ranks.front().vocab_size,
                .max_model_len = plan.longest_context,
                .max_logprobs = plan.limits.top_logprobs,
                .page_size = plan.limits.page_size,
                .sparse_chunks = choose_chunks(options, plan.device),
                .longest_span = plan.limits.outputs};
  read_generation_config(options, config, model.tokenizer ? &*model.tokenizer : nullptr, model.info);
  report(plan, ranks, std::chrono::steady_clock::now() - start);
  describe_images(options, config, ranks.front(), model.info);
  if (auto speculation = read_speculation(options)) add_speculator(std::move(*speculation), ranks, model);
  if (const SparseChunks chunks = model.info.sparse_chunks; chunks.length > 0) {
    log_info("Prefill is sparse, and so approximate, from position {}, in chunks of {}", chunks.start, chunks.length);
  }
  return model;
}

}  // namespace octavo
