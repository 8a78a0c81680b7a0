#include "engine/deployment.h"

#include <algorithm>
#include <initializer_list>
#include <ranges>
#include <string>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/join.h"
#include "base/json.h"
#include "engine/sparse_prefill.h"
#include "engine/speculation_options.h"
#include "models/families.h"
#include "step/cache_spec.h"
#include "worker/backends.h"

namespace octavo {
namespace {

// So that a prompt is scored in chunks of a useful size even with few slots.
constexpr int kMinOutputRows = 256;

std::string flag_of(std::string name) {
  std::ranges::replace(name, '_', '-');
  return "--" + name;
}

void check_choice(const char* name, const std::string& value, std::initializer_list<std::string_view> choices) {
  if (std::ranges::find(choices, value) != choices.end()) return;
  throw InvalidArgument(name, "{} must be one of {}, not '{}'", flag_of(name), join(choices, ", "), value);
}

void check_range(const char* name, std::optional<int> value, int least, int most) {
  if (value && (*value < least || *value > most)) {
    throw InvalidArgument(name, "{} must be from {} to {}, not {}", flag_of(name), least, most, *value);
  }
}

void check_size(const char* name, std::optional<double> gibibytes) {
  if (gibibytes && !(*gibibytes >= 0 && *gibibytes <= 1 << 20)) {
    throw InvalidArgument(name, "{} must be a number of GiB, not {}", flag_of(name), *gibibytes);
  }
}

bool supports(const OctavoDeviceInfo& device, DType dtype) { return (device.dtypes >> to_backend(dtype) & 1) != 0; }

DType choose_dtype(const EngineOptions& options, const Config& config, const OctavoDeviceInfo& device) {
  if (const std::optional<DType> asked = parse_dtype(options.dtype)) {
    if (!supports(device, *asked)) {
      throw InvalidArgument("dtype", "--dtype is {}, which {} does not support", options.dtype, device.name);
    }
    if (*asked == DType::kF16 && overflows_float16(config)) {
      throw InvalidArgument("dtype", "--dtype is {}, in which {} overflows: use bfloat16 or float32", options.dtype,
                            config.get<std::string>("model_type"));
    }
    return *asked;
  }
  // As in vLLM, a float32 checkpoint runs in 16 bits unless the user says otherwise.
  const auto stored = parse_dtype(config.get<std::string>("dtype", config.get<std::string>("torch_dtype", "")));
  for (const DType dtype : {stored == DType::kF16 ? DType::kF16 : DType::kBF16, DType::kBF16, DType::kF16}) {
    if (supports(device, dtype) && !(dtype == DType::kF16 && overflows_float16(config))) return dtype;
  }
  return DType::kF32;
}

// The quant_method that one of vLLM's names for --quantization stands for. Many of those name a kernel as well.
std::string_view stored_method(std::string_view name) {
  for (const std::string_view method : {"gptq", "awq", "fp8", "compressed-tensors", "mxfp4"}) {
    if (name == method || name == format("{}_marlin", method) || name == format("auto_{}", method)) return method;
  }
  return {};
}

Recipe choose_recipe(const std::string& name, const std::string& method, const OctavoDeviceInfo& device) {
  if (name.empty() || name == "None" || (!method.empty() && stored_method(name) == method)) return {};
  if (!method.empty()) {
    throw InvalidArgument("quantization", "--quantization is {}, but the checkpoint is already quantized with {}", name,
                          method);
  }
  if (const std::optional<Recipe> recipe = find_recipe(name, device)) return *recipe;
  throw InvalidArgument("quantization",
                        "--quantization is {}, but the checkpoint is not quantized: use fp8, int8 or int4", name);
}

}  // namespace

void check_options(const EngineOptions& options) {
  // Any plain name may be a back end's, which only looking for its library can tell.
  if (!is_backend_name(options.device)) {
    throw InvalidArgument("device", "--device must be auto or a name that `octavo devices` lists, not '{}'",
                          options.device);
  }
  check_choice("dtype", options.dtype, {"auto", "bfloat16", "float16", "half", "float32", "float"});
  if (!options.quantization.empty() && options.quantization != "None" && stored_method(options.quantization).empty()) {
    check_choice("quantization", options.quantization,
                 {"fp8", "int8", "int4", "gptq", "awq", "compressed-tensors", "mxfp4"});
  }
  check_choice("kv_cache_dtype", options.kv_cache_dtype, {"auto", "fp8", "fp8_e4m3"});
  check_choice("load_format", options.load_format, {"auto", "hf", "safetensors", "dummy"});
  check_choice("scheduling_policy", options.scheduling_policy, {"fcfs", "priority"});
  check_range("tensor_parallel_size", options.tensor_parallel_size, 1, kMostTensorRanks);
  check_range("pipeline_parallel_size", options.pipeline_parallel_size, 1, 64);
  check_range("max_model_len", options.max_model_len, 1, 1 << 24);
  check_range("max_num_seqs", options.max_num_seqs, 1, 1 << 14);
  check_range("max_num_batched_tokens", options.max_num_batched_tokens, 1, 1 << 20);
  check_range("long_prefill_token_threshold", options.long_prefill_token_threshold, 0, 1 << 24);
  check_range("block_size", options.block_size, 1, 1 << 12);
  check_range("num_gpu_blocks_override", options.num_gpu_blocks_override, 1, CacheSpec::kMaxPages);
  check_range("max_logprobs", options.max_logprobs, 0, 1 << 10);
  check_size("kv_offloading_size", options.kv_offloading_size);
  check_size("swap_space", options.swap_space);
  check_range("max_loras", options.max_loras, 1, 1 << 10);
  check_range("max_lora_rank", options.max_lora_rank, 1, 512);
  check_sparse_options(options);
  read_image_limit(options);
  read_speculation(options);
  if (!(options.gpu_memory_utilization > 0 && options.gpu_memory_utilization <= 1)) {
    throw InvalidArgument("gpu_memory_utilization", "--gpu-memory-utilization must be above 0 and at most 1, not {}",
                          options.gpu_memory_utilization);
  }
}

// vLLM has taken image=4,video=1, then {"image": 4}, and then also {"image": {"count": 4}}.
int read_image_limit(const EngineOptions& options) try {
  constexpr int kUsual = 999;
  std::string text = options.limit_mm_per_prompt;
  if (text.find('{') == std::string::npos) {
    std::vector<std::string> fields;
    for (const auto part : std::views::split(text, ',')) {
      const std::string_view field(part.begin(), part.end());
      const size_t sign = field.find('=');
      if (sign == std::string_view::npos)
        throw LoadError(R"(--limit-mm-per-prompt must be like {{"image": 4}} or image=4, not '{}')", text);
      fields.push_back(format("{:?}: {}", field.substr(0, sign), field.substr(sign + 1)));
    }
    text = format("{{{}}}", join(fields, ", "));
  }
  const Config limits = Config::parse(text, "--limit-mm-per-prompt");
  for (const std::string& key : limits.keys()) {
    if (key != "image" && key != "video" && key != "audio") limits.refuse(key, "the kinds are image, video and audio");
  }
  const bool is_nested = limits.has("image") && limits.json()["image"].is_object();
  const int limit = is_nested ? limits.child("image").value().get("count", kUsual) : limits.get("image", kUsual);
  if (limit < 0) limits.refuse("image", "it must be 0 or more");
  return limit;
} catch (const LoadError& error) {
  throw InvalidArgument("limit_mm_per_prompt", "{}", error.what());
}

BuildOptions choose_build(const EngineOptions& options, const Config& config, Quantization stored,
                          const OctavoDeviceInfo& device) {
  const DType dtype = choose_dtype(options, config, device);
  BuildOptions build = {dtype, device.f32_values != 0 ? DType::kF32 : dtype, options.max_model_len,
                        options.disable_sliding_window, options.kv_cache_dtype != "auto"};
  build.quantization.recipe = choose_recipe(options.quantization, stored.method(), device);
  build.quantization.stored = std::move(stored);
  build.quantization.device = device;
  return build;
}

OctavoLimits choose_limits(const EngineOptions& options, const Program& program, const OctavoDeviceInfo& device) {
  const bool is_large = device.is_host == 0 && device.total_bytes >= 70 * kGiB;
  const int usual_slots = is_large ? 1024 : device.is_host != 0 ? 128 : 256;
  const int slots = options.max_num_seqs.value_or(usual_slots);
  // A sparse chunk cannot be divided, even when all its tokens are scored, and must not wait for the streams to end.
  const int chunk = std::min(choose_chunks(options, device).length, program.max_model_len);
  const int tokens = options.max_num_batched_tokens.value_or(std::max(chunk + slots, is_large ? 8192 : 2048));
  if (chunk > 0 && tokens < chunk + slots) {
    throw InvalidArgument("max_num_batched_tokens",
                          "--max-num-batched-tokens is {}, but --sparse-prefill-chunk {} and --max-num-seqs {} need {}",
                          tokens, chunk, slots, chunk + slots);
  }
  return {
      .slots = std::min(slots, tokens),
      .tokens = tokens,
      .outputs = std::min(std::max(chunk + slots, kMinOutputRows), tokens),
      .positions = program.max_model_len,
      .page_size = options.block_size.value_or(device.page_size),
      .top_logprobs = std::min(options.max_logprobs, program.vocab_size),
      .banks = options.enable_lora ? options.max_loras : 0,
      .adapter_rank = options.enable_lora ? options.max_lora_rank : 0,
  };
}

}  // namespace octavo
