#include "engine/memory_plan.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>
#include <vector>

#include "base/arithmetic.h"
#include "base/environment.h"
#include "base/join.h"
#include "base/parse_number.h"

namespace octavo {
namespace {

// What a driver takes beside our allocations: its context, kernels and captured graphs.
constexpr uint64_t kDriverBytes = 3 * kGiB / 4;
// A GPU reads its own memory about this many times as fast as it copies to the host's.
constexpr uint64_t kLinkSlowness = 64;

uint64_t minus(uint64_t a, uint64_t b) { return a - std::min(a, b); }

uint64_t model_bytes(const OctavoFootprint& footprint) { return footprint.weight_bytes + footprint.workspace_bytes; }

uint64_t spare_bytes(const MemoryPlan& plan, double utilization) {
  const auto budget = static_cast<uint64_t>(utilization * static_cast<double>(plan.device.total_bytes));
  const uint64_t allowed = minus(budget, model_bytes(plan.footprint));
  const uint64_t free = minus(plan.device.free_bytes, model_bytes(plan.footprint));
  // A host has other programs to run, and a file cache to keep.
  return plan.device.is_host != 0 ? std::min(allowed, free / 2) : minus(std::min(allowed, free), kDriverBytes);
}

uint64_t count_pages(const EngineOptions& options, const MemoryPlan& plan) {
  if (options.num_gpu_blocks_override) return *options.num_gpu_blocks_override;
  if (options.kv_cache_memory_bytes) return *options.kv_cache_memory_bytes / plan.footprint.page_bytes;
  // Past several times what all slots can hold at once, a tiny model's pages are only bookkeeping.
  const uint64_t useful = 4 * plan.cache.least_pages(plan.limits.positions) * std::max(plan.limits.slots, 256);
  return std::min(spare_bytes(plan, options.gpu_memory_utilization) / plan.footprint.page_bytes, useful);
}

int longest_context(const CacheSpec& cache, int most) {
  const auto lengths = std::views::iota(1, most + 1);
  const auto fits = [&](int length) { return cache.least_pages(length) <= cache.pages; };
  return static_cast<int>(std::ranges::partition_point(lengths, fits) - lengths.begin());
}

std::string bytes_of(const MemoryPlan& plan, int64_t pages) { return format_bytes(pages * plan.footprint.page_bytes); }

// What would make room for a sequence of `length` tokens.
std::vector<std::string> remedies(const EngineOptions& options, const MemoryPlan& plan, int length) {
  const int64_t pages = plan.cache.least_pages(length);
  const uint64_t bytes = pages * plan.footprint.page_bytes;
  std::vector<std::string> found;
  if (plan.longest_context > 0) found.push_back(format("lower --max-model-len to {}", plan.longest_context));
  if (bytes <= minus(plan.device.free_bytes, model_bytes(plan.footprint))) {
    if (options.num_gpu_blocks_override) {
      found.push_back(format("raise --num-gpu-blocks-override to {}", pages));
    } else if (options.kv_cache_memory_bytes || bytes > spare_bytes(plan, 1)) {
      found.push_back(format("raise --kv-cache-memory-bytes to {}", bytes));
    } else {
      int percent = 100;
      while (percent > 1 && spare_bytes(plan, (percent - 1) / 100.0) >= bytes) --percent;
      found.push_back(format("raise --gpu-memory-utilization to {}", percent / 100.0));
    }
  }
  if (found.empty() && plan.footprint.weight_bytes + bytes < plan.device.free_bytes) {
    found.emplace_back("shrink the workspace with --max-num-batched-tokens and --max-num-seqs");
  }
  if (found.empty()) {
    const bool is_f32 = options.dtype == "float32" || options.dtype == "float";
    found.emplace_back(is_f32 ? "halve the weights with --dtype bfloat16"
                              : "use more memory, with --device or --tensor-parallel-size");
    if (!is_f32 && options.quantization.empty()) found.emplace_back("shrink plain weights with --quantization");
  }
  return found;
}

std::optional<InvalidArgument> find_refusal(const EngineOptions& options, const MemoryPlan& plan) {
  const std::string model =
      format("the weights take {} and the workspace {} of the {} free on {}", format_bytes(plan.footprint.weight_bytes),
             format_bytes(plan.footprint.workspace_bytes), format_bytes(plan.device.free_bytes), plan.device.name);
  const int length = options.max_model_len ? plan.limits.positions : 1;
  if (model_bytes(plan.footprint) > plan.device.free_bytes) {
    return InvalidArgument("model", "{}: {}", model, join(remedies(options, plan, length), " or "));
  }
  if (plan.cache.pages * plan.footprint.page_bytes > plan.device.free_bytes - model_bytes(plan.footprint)) {
    const bool in_pages = options.num_gpu_blocks_override.has_value();
    return InvalidArgument(in_pages ? "num_gpu_blocks_override" : "kv_cache_memory_bytes",
                           "{}, which leaves no room for a cache of {}: lower {}", model,
                           bytes_of(plan, plan.cache.pages),
                           in_pages ? "--num-gpu-blocks-override" : "--kv-cache-memory-bytes");
  }
  if (plan.longest_context >= length) return std::nullopt;
  return InvalidArgument("max_model_len",
                         "{}; a sequence of {} tokens needs {} of cache, but the {} there is hold only {}: {}", model,
                         length, bytes_of(plan, plan.cache.least_pages(length)), bytes_of(plan, plan.cache.pages),
                         plan.longest_context, join(remedies(options, plan, length), " or "));
}

bool is_full(CacheGroup group) { return group.lookback == CacheGroup::full_attention().lookback; }

std::string explain_tokens(const MemoryPlan& plan) {
  std::map<int, int> groups_by_lookback;
  for (const CacheGroup group : plan.cache.groups) ++groups_by_lookback[group.lookback];
  std::vector<std::string> parts;
  for (const auto& [lookback, groups] : groups_by_lookback | std::views::reverse) {
    const std::string bytes = format_bytes(groups * plan.footprint.page_bytes / plan.cache.page_size);
    parts.push_back(is_full({lookback}) ? bytes : format("{} for each of the last {}", bytes, lookback + 1));
  }
  if (plan.cache.state_pages > 0) {
    parts.push_back(format("{} of state for each request", bytes_of(plan, plan.cache.state_pages)));
  }
  return join(parts, ", and ");
}

// Those that a sequence holds once its prompt is read.
int64_t decoding_pages(CacheSpec cache, int length) {
  cache.longest_span = 1;
  return cache.least_pages(length) - cache.state_pages;
}

std::string explain_requests(const MemoryPlan& plan) {
  std::vector<std::string> parts;
  for (int length = 1024;; length *= 8) {
    length = std::min(length, plan.longest_context);
    const int64_t count = plan.cache.pages / decoding_pages(plan.cache, length);
    parts.push_back(format("{} of {} tokens", std::min<int64_t>(count, plan.limits.slots), length));
    if (length == plan.longest_context) break;
  }
  return format("{} (--max-num-seqs is {})", join(parts, ", "), plan.limits.slots);
}

MemoryPlan plan_rank(const EngineOptions& options, const Survey& rank, int state_pages) {
  const OctavoFootprint& footprint = rank.footprint;
  const double host_bytes = options.kv_offloading_size.value_or(options.swap_space.value_or(0)) * kGiB /
                            (options.tensor_parallel_size * options.pipeline_parallel_size);
  const auto pages_in = [&](double bytes) {
    return static_cast<int>(std::min<double>(bytes / static_cast<double>(footprint.page_bytes), CacheSpec::kMaxPages));
  };
  MemoryPlan plan = {rank.device, rank.limits, footprint};
  plan.cache = {.page_size = rank.limits.page_size,
                .groups = rank.cache_groups,
                .state_pages = state_pages,
                .longest_span = rank.limits.tokens,
                .host_pages = pages_in(host_bytes),
                .pages_beside_step = pages_in(static_cast<double>(footprint.weight_bytes) / kLinkSlowness)};
  plan.cache.pages = static_cast<int>(std::min<uint64_t>(count_pages(options, plan), CacheSpec::kMaxPages));
  const bool fits = model_bytes(footprint) <= rank.device.free_bytes;
  plan.longest_context = fits ? longest_context(plan.cache, rank.limits.positions) : 0;
  plan.refusal = find_refusal(options, plan);
  return plan;
}

// vLLM's older way to size a CPU's cache, in GiB for each rank. Null if neither is set.
const char* find_space_variable() {
  for (const char* name : {"OCTAVO_CPU_KVCACHE_SPACE", "VLLM_CPU_KVCACHE_SPACE"}) {
    if (!environment_variable({name}).empty()) return name;
  }
  return nullptr;
}

// 0 leaves it open.
std::optional<uint64_t> read_space(const char* name) {
  const std::string text = environment_variable({name});
  const double size = parse_number<double>(text).value_or(-1);
  if (!(size >= 0 && size <= 1 << 20)) {
    throw InvalidArgument(name, "{} must be a number of GiB, not '{}'", name, text);
  }
  return size == 0 ? std::nullopt : std::optional(static_cast<uint64_t>(size * kGiB));
}

}  // namespace

int64_t MemoryPlan::cache_tokens() const {
  const int length = cache.pages_for(longest_context) * cache.page_size;
  return length == 0 ? 0 : int64_t{cache.pages} * length / decoding_pages(cache, length);
}

MemoryPlan plan_memory(EngineOptions options, std::span<const Survey> ranks) {
  const bool is_open = ranks.front().device.is_host != 0 && !options.kv_cache_memory_bytes;
  const char* variable = is_open ? find_space_variable() : nullptr;
  if (variable != nullptr) options.kv_cache_memory_bytes = read_space(variable);
  int state_pages = 0;
  for (const Survey& rank : ranks) state_pages = std::max(state_pages, rank.footprint.state_pages);
  std::vector<MemoryPlan> plans;
  for (const Survey& rank : ranks) plans.push_back(plan_rank(options, rank, state_pages));
  MemoryPlan tightest =
      std::ranges::min(plans, {}, [](const MemoryPlan& plan) { return std::pair(!plan.refusal, plan.cache.pages); });
  for (const MemoryPlan& plan : plans) {
    tightest.cache.host_pages = std::min(tightest.cache.host_pages, plan.cache.host_pages);
  }
  if (tightest.refusal && variable != nullptr && options.kv_cache_memory_bytes) {
    const InvalidArgument cause = *tightest.refusal;
    tightest.refusal = InvalidArgument(cause.field(), "{} ({} sets the cache's size)", cause.what(), variable);
  }
  return tightest;
}

std::string explain(const MemoryPlan& plan) {
  std::string table;
  const auto row = [&](std::string_view name, const std::string& text) { table += format("{:18}{}\n", name, text); };
  row("Device", format("{}, with {} free of {}", plan.device.name, format_bytes(plan.device.free_bytes),
                       format_bytes(plan.device.total_bytes)));
  row("Weights", format_bytes(plan.footprint.weight_bytes));
  row("Workspace",
      format("{}, for steps of {} tokens", format_bytes(plan.footprint.workspace_bytes), plan.limits.tokens));
  row("Bytes per token", explain_tokens(plan));
  row("Cache", format("{}, for {} tokens", bytes_of(plan, plan.cache.pages), plan.cache_tokens()));
  if (const int pages = plan.cache.host_pages; pages > 0) {
    row("Host cache", format("{}, for {} tokens", bytes_of(plan, pages), plan.cache.host_tokens()));
  }
  row("Longest context", format("{} of {} tokens", plan.longest_context, plan.limits.positions));
  row("Requests at once", plan.longest_context > 0 ? explain_requests(plan) : "none");
  return table;
}

}  // namespace octavo
