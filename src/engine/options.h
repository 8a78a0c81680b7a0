#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>

namespace octavo {

class Ranks;

// Each field is the flag of the same name. What is unset comes from the model and the device.
struct EngineOptions {
  std::string model;
  std::string revision;
  std::string tokenizer;
  std::string tokenizer_revision;
  std::string download_dir;
  std::string hf_token;
  std::string hf_overrides = "{}";
  std::string rope_scaling = "{}";
  std::optional<double> rope_theta;
  std::string generation_config = "auto";
  std::string override_generation_config = "{}";
  std::string structured_outputs_config = "{}";
  std::string device = "auto";
  std::string dtype = "auto";
  std::string quantization;
  std::string kv_cache_dtype = "auto";
  std::string load_format = "auto";
  bool skip_tokenizer_init = false;
  int tensor_parallel_size = 1;
  int pipeline_parallel_size = 1;
  std::optional<int> max_model_len;
  std::optional<int> max_num_seqs;
  std::optional<int> max_num_batched_tokens;
  int long_prefill_token_threshold = 0;
  std::string scheduling_policy = "fcfs";
  std::optional<int> block_size;
  double gpu_memory_utilization = 0.92;
  std::optional<uint64_t> kv_cache_memory_bytes;
  std::optional<int> num_gpu_blocks_override;
  std::optional<double> kv_offloading_size;
  std::optional<double> swap_space;
  bool disable_sliding_window = false;
  bool enable_prefix_caching = true;
  int step_timeout = 25;
  int max_logprobs = 20;
  std::string sparse_prefill;
  std::string sparse_prefill_config;
  std::optional<double> sparse_prefill_share;
  std::optional<int> sparse_prefill_start;
  std::optional<int> sparse_prefill_chunk;
  std::string limit_mm_per_prompt = "{}";
  bool language_model_only = false;
  bool enable_lora = false;
  int max_loras = 1;
  int max_lora_rank = 16;
  std::string speculative_config = "{}";
  std::string spec_method;
  std::string spec_model;
  std::optional<int> spec_tokens;

  // Only a server has this flag, among its own options.
  int max_num_queued_reqs = std::numeric_limits<int>::max();
  // No flag: the ranks that a launcher has started, if the engine is not to start its own.
  std::shared_ptr<Ranks> launched_ranks;
};

}  // namespace octavo
