#include "engine/ranks.h"

#include <utility>

#include "base/join.h"
#include "base/log.h"
#include "checkpoint/hub/hub.h"
#include "checkpoint/model_config.h"
#include "cluster/children.h"
#include "cluster/cluster.h"
#include "cluster/launched.h"
#include "cluster/mpi.h"
#include "cluster/wire.h"
#include "engine/deployment.h"
#include "models/families.h"
#include "program/stages.h"

namespace octavo {

// Those that a rank reads.
template <typename Archive>
void fields(Archive& archive, EngineOptions& options) {
  archive(options.hf_overrides, options.rope_scaling, options.rope_theta, options.device, options.dtype,
          options.quantization, options.kv_cache_dtype, options.load_format, options.max_model_len,
          options.max_num_seqs, options.max_num_batched_tokens, options.block_size, options.disable_sliding_window,
          options.max_logprobs, options.sparse_prefill, options.sparse_prefill_config, options.sparse_prefill_share,
          options.sparse_prefill_start, options.sparse_prefill_chunk, options.limit_mm_per_prompt,
          options.language_model_only, options.enable_lora, options.max_loras, options.max_lora_rank,
          options.speculative_config, options.spec_method, options.spec_model, options.spec_tokens,
          options.download_dir, options.hf_token);
}

namespace {

Place layout_of(const EngineOptions& options) {
  return {.tensor_ranks = options.tensor_parallel_size, .stages = options.pipeline_parallel_size};
}

// Before any process is started for it.
void check_layout(const EngineOptions& options, const Config& config) {
  if (layout_of(options).ranks() == 1) return;
  const auto count_layers_among = [&](int ranks) {
    return count_layers(build_program(config, nullptr, {.max_model_len = options.max_model_len, .rank = {0, ranks}}));
  };
  try {
    if (const int layers = count_layers_among(options.tensor_parallel_size); layers < options.pipeline_parallel_size) {
      throw InvalidArgument("pipeline_parallel_size",
                            "--pipeline-parallel-size is {}, but the model has {} layers: it can be from 1 to {}",
                            options.pipeline_parallel_size, layers, layers);
    }
  } catch (const Unshareable& reason) {
    std::vector<int> sizes;
    for (int ranks = 1; ranks <= kMostTensorRanks; ++ranks) {
      try {
        count_layers_among(ranks);
        sizes.push_back(ranks);
      } catch (const Unshareable&) {
        continue;
      }
    }
    throw InvalidArgument("tensor_parallel_size", "--tensor-parallel-size is {}, but {}: it can be {}",
                          options.tensor_parallel_size, reason.what(), join(sizes, ", "));
  }
}

// Without a folder, the weights are made up.
std::unique_ptr<Worker> make_worker(EngineOptions options, const Config& config, const std::filesystem::path& folder,
                                    const Place& place, const OctavoPeers* peers, const ProgramEdit& edit = {}) {
  const auto make = [&] {
    const auto build = [options, config, place, edit](const std::filesystem::path& weights,
                                                      const OctavoDeviceInfo& device) {
      auto checkpoint = weights.empty() ? nullptr : std::make_unique<Checkpoint>(weights);
      const bool has_config = checkpoint != nullptr && std::filesystem::exists(weights / "config.json");
      return build_programs(options, has_config ? read_config(options, weights) : config, std::move(checkpoint), place,
                            device, edit);
    };
    return std::make_unique<Worker>(Device::open(options.device, place), build,
                                    options.load_format == "dummy" ? std::filesystem::path() : folder, peers);
  };
  try {
    return make();
  } catch (const NeedsBf16& reason) {
    if (place.rank == 0) log_warning("Converting the model from float16 to bfloat16 ({})", reason.what());
    options.dtype = "bfloat16";
    return make();
  }
}

// `locate` turns the coordinator's folder of the model into this host's, and may give the options this host's Hub.
template <typename Locate>
[[noreturn]] void run_rank(Link& link, const Locate& locate) {
  std::unique_ptr<Worker> worker;  // Not unloaded after a failure, which could wait for the other ranks for ever.
  try {
    const std::string setup = link.receive();
    wire::Reader reader(setup);
    auto options = reader.take<EngineOptions>();
    const std::filesystem::path folder = locate(reader.take<std::string>(), options);
    worker = make_worker(options, read_config(options, folder), folder, link.place(), &link.peers());
    obey(link, *worker);
  } catch (const std::exception& error) {
    link.fail(Fault::of(error, link.place().rank));
  }
  std::abort();
}

}  // namespace

Config read_config(const EngineOptions& options, const std::filesystem::path& folder) {
  Config config =
      load_model_config(folder / "config.json", {options.hf_overrides, options.rope_scaling, options.rope_theta});
  find_family(config);
  return config;
}

std::vector<Survey> survey_stages(const EngineOptions& options, const Config& config) {
  check_layout(options, config);
  std::vector<Survey> surveys;
  Place place = layout_of(options);
  place.local_ranks = place.ranks();
  for (; place.rank < place.ranks(); place.rank += place.tensor_ranks) {
    const OctavoPeers peers = {sizeof peers, 0, place.tensor_ranks, place.stage(), place.stages};
    surveys.push_back(make_worker(options, config, {}, place, place.ranks() > 1 ? &peers : nullptr)->survey());
  }
  return surveys;
}

std::unique_ptr<Runner> start_runner(const EngineOptions& options, const Config& config,
                                     const std::filesystem::path& folder) {
  const Place layout = layout_of(options);
  if (layout.ranks() == 1) return make_worker(options, config, folder, layout, nullptr);
  check_layout(options, config);
  std::shared_ptr<Ranks> ranks = options.launched_ranks;
  if (!ranks) ranks = spawn_ranks(library_folder().parent_path() / "bin" / "octavo", layout);
  EngineOptions sent = options;
  if (options.launched_ranks) sent.hf_token.clear();  // It would cross the network.
  const auto setup = std::make_shared<const std::string>(wire::encode(sent, folder.string()));
  for (int rank = 0; rank < layout.ranks(); ++rank) ranks->send(rank, setup);
  return std::make_unique<Cluster>(std::move(ranks), layout);
}

std::unique_ptr<Worker> start_worker(const EngineOptions& options, const Config& config,
                                     const std::filesystem::path& folder, const ProgramEdit& edit) {
  return make_worker(options, config, folder, {}, nullptr, edit);
}

void run_child_rank() {
  run_rank(*join_parent(), [](std::string folder, EngineOptions& /*options*/) { return folder; });
}

bool is_one_of_launched_ranks(const EngineOptions& options) {
  check_options(options);
  const int processes = count_launched_processes(), ranks = layout_of(options).ranks();
  if (processes <= 1 || ranks == 1) return false;
  if (processes == ranks) return true;
  throw InvalidArgument(
      "tensor_parallel_size",
      "--tensor-parallel-size {} and --pipeline-parallel-size {} make {} ranks, but the launcher started {} processes",
      options.tensor_parallel_size, options.pipeline_parallel_size, ranks, processes);
}

void run_launched_rank(EngineOptions& options, const std::function<int()>& command) {
  const HubRequest weights = {.model = options.model,
                              .revision = options.revision,
                              .weights = options.load_format != "dummy",
                              .tokenizer = false,
                              .cache = options.download_dir,
                              .token = options.hf_token};
  const auto locate = [&](const std::string& /*folder*/, EngineOptions& received) {
    received.download_dir = weights.cache;
    received.hf_token = weights.token;
    return locate_model(weights);
  };
  const auto coordinate = [&](std::shared_ptr<Ranks> ranks) {
    options.launched_ranks = std::move(ranks);
    return command();
  };
  run_launched(layout_of(options), {[&](Link& link) { run_rank(link, locate); }, coordinate});
}

}  // namespace octavo
