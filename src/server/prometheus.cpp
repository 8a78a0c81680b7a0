// GET /metrics, in Prometheus's text format and with vLLM's names.

#include <algorithm>
#include <chrono>
#include <numeric>

#include "base/join.h"
#include "server/routes.h"

namespace octavo::server {
namespace {

std::string escape_label(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (c == '"' || c == '\\' || c == '\n') escaped += '\\';
    escaped += c == '\n' ? 'n' : c;
  }
  return escaped;
}

// Queries match a bound as text, so it has Python's spelling: 1.0, not 1.
std::string spell_bound(double bound) {
  const std::string text = format("{}", bound);
  return text.find('.') == std::string::npos ? text + ".0" : text;
}

class Page {
 public:
  explicit Page(std::string_view model) : labels_(format(R"(engine="0",model_name="{}")", escape_label(model))) {}

  // Begins a family of samples.
  Page& family(std::string_view name, std::string_view type, std::string_view help) {
    name_ = name;
    text_ += format("# HELP vllm:{0} {1}\n# TYPE vllm:{0} {2}\n", name, help, type);
    return *this;
  }

  // Each of `labels` follows a comma.
  template <typename Number>
  Page& sample(Number value, std::string_view labels = "", std::string_view suffix = "") {
    text_ += format("vllm:{}{}{{{}{}}} {}\n", name_, suffix, labels_, labels, value);
    return *this;
  }

  void gauge(std::string_view name, std::string_view help, double value) { family(name, "gauge", help).sample(value); }

  void counter(std::string_view name, std::string_view help, uint64_t value) {
    family(name, "counter", help).sample(value);
  }

  void histogram(std::string_view name, std::string_view help, const Histogram& values) {
    family(name, "histogram", help);
    const std::vector<double>& bounds = values.bounds();
    uint64_t count = 0;
    for (size_t bucket = 0; bucket <= bounds.size(); ++bucket) {
      count += values.count(bucket);
      sample(count, format(R"(,le="{}")", bucket < bounds.size() ? spell_bound(bounds[bucket]) : "+Inf"), "_bucket");
    }
    sample(count, "", "_count").sample(values.sum(), "", "_sum");
  }

  std::string text() && { return std::move(text_); }

 private:
  std::string labels_;
  std::string_view name_;
  std::string text_;
};

void write_state(Page& page, const Engine& engine, const EngineStats& stats) {
  page.gauge("num_requests_running", "Sequences that are running.", stats.running);
  page.gauge("num_requests_waiting", "Sequences that are waiting to run.", stats.waiting);
  page.gauge("kv_cache_usage_perc", "The share of the KV cache that is in use, from 0 to 1.",
             static_cast<double>(stats.pages_in_use) / stats.pages);
  page.counter("num_preemptions_total", "Times that a sequence gave up its pages.", stats.preemptions);
  page.counter("kv_offload_pages_saved_total", "Pages that went to the host's memory.", stats.pages_saved);
  page.counter("kv_offload_pages_loaded_total", "Pages that came back from it.", stats.pages_loaded);
  page.counter("sparse_prefill_kept_keys_total", "Keys that tiles of sparse chunks saw.", stats.sparse_kept_keys);
  page.counter("sparse_prefill_causal_keys_total", "Keys that they would have seen densely.", stats.sparse_causal_keys);
  page.counter("mm_cache_queries_total", "Tiles of images that chunks of prompts have used.", stats.tiles_used);
  page.counter("mm_cache_hits_total", "Those that did not have to be encoded.",
               stats.tiles_used - std::min(stats.tiles_encoded, stats.tiles_used));
  const EngineOptions& options = engine.options();
  page.family("cache_config_info", "gauge", "The KV cache's settings, as labels.")
      .sample(1, format(R"(,block_size="{}",cache_dtype="{}",enable_prefix_caching="{}",)"
                        R"(gpu_memory_utilization="{}",num_gpu_blocks="{}")",
                        engine.info().page_size, options.kv_cache_dtype,
                        options.enable_prefix_caching ? "True" : "False", options.gpu_memory_utilization, stats.pages));
}

// Routers take the sample with the highest value for the latest, since vLLM's is the time of its last change.
void write_adapters(Page& page, const EngineStats& stats, int max_loras) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  page.family("lora_requests_info", "gauge", "The adapters that sequences use, as labels.")
      .sample(now.count(),
              format(R"(,max_lora="{}",running_lora_adapters="{}",waiting_lora_adapters="{}")", max_loras,
                     escape_label(join(stats.running_adapters, ",")), escape_label(join(stats.waiting_adapters, ","))));
}

void write_speculation(Page& page, const SpeculationStats& stats, size_t places) {
  std::vector<uint64_t> accepted = stats.accepted_tokens;
  accepted.resize(places);
  page.counter("spec_decode_num_drafts_total", "Drafts that were verified.", stats.drafts);
  page.counter("spec_decode_num_draft_tokens_total", "Their tokens.", stats.draft_tokens);
  page.counter("spec_decode_num_accepted_tokens_total", "Those that were accepted.",
               std::reduce(accepted.begin(), accepted.end()));
  page.family("spec_decode_num_accepted_tokens_per_pos_total", "counter", "Those, by their place in a draft.");
  for (size_t place = 0; place < places; ++place) page.sample(accepted[place], format(R"(,position="{}")", place));
}

void write_counters(Page& page, const Metrics& metrics) {
  const uint64_t computed = metrics.computed_prompt_tokens;
  const uint64_t cached = metrics.cached_prompt_tokens;
  page.counter("prompt_tokens_total", "Tokens of prompts.", computed + cached);
  page.counter("prompt_tokens_cached_total", "Tokens of prompts that came from the cache.", cached);
  page.family("prompt_tokens_by_source_total", "counter", "Tokens of prompts, by where they came from.")
      .sample(computed, R"(,source="local_compute")")
      .sample(cached, R"(,source="local_cache_hit")");
  page.counter("generation_tokens_total", "Tokens generated.", metrics.generation_tokens);
  page.counter("prefix_cache_queries_total", "Tokens sought in the prefix cache.", metrics.prefix_cache_queries);
  page.counter("prefix_cache_hits_total", "Tokens found in the prefix cache.", metrics.prefix_cache_hits);
  page.counter("request_refused_total", "Requests that found the queue full.", metrics.refused);
  page.family("request_success_total", "counter", "Sequences that have ended.")
      .sample(metrics.stopped.load(), R"(,finished_reason="stop")")
      .sample(metrics.reached_length.load(), R"(,finished_reason="length")")
      .sample(metrics.aborted.load(), R"(,finished_reason="abort")")
      .sample(metrics.failed.load(), R"(,finished_reason="error")");
}

void write_histograms(Page& page, const Metrics& metrics) {
  page.histogram("time_to_first_token_seconds", "From arrival to the first token.", metrics.time_to_first_token);
  page.histogram("inter_token_latency_seconds", "From one token to the next.", metrics.inter_token_latency);
  page.histogram("request_time_per_output_token_seconds", "A sequence's mean time from one token to the next.",
                 metrics.time_per_output_token);
  page.histogram("e2e_request_latency_seconds", "From arrival to the last token.", metrics.e2e_latency);
  page.histogram("request_queue_time_seconds", "From arrival to admission.", metrics.queue_time);
  page.histogram("request_inference_time_seconds", "From admission to the last token.", metrics.inference_time);
  page.histogram("request_prefill_time_seconds", "From admission to the first token.", metrics.prefill_time);
  page.histogram("request_decode_time_seconds", "From the first token to the last.", metrics.decode_time);

  page.histogram("iteration_tokens_total", "Tokens in a step.", metrics.step_tokens);
  page.histogram("request_prompt_tokens", "Tokens in a prompt.", metrics.prompt_length);
  page.histogram("request_prefill_kv_computed_tokens", "Tokens in a prompt that were not cached.",
                 metrics.computed_prompt_length);
  page.histogram("request_generation_tokens", "Tokens in an output.", metrics.output_length);
  page.histogram("request_max_num_generation_tokens", "Tokens in the longest of a request's outputs.",
                 metrics.longest_output_length);
  page.histogram("request_params_max_tokens", "A sequence's max_tokens.", metrics.max_tokens);
  page.histogram("request_params_n", "A request's n.", metrics.n);
}

}  // namespace

HttpResponse report_metrics(const ServedModel& model) {
  Page page(model.names().front());
  const Engine& engine = model.engine();
  const EngineStats stats = engine.stats();
  write_state(page, engine, stats);
  if (engine.options().enable_lora) write_adapters(page, stats, engine.options().max_loras);
  if (const int places = engine.info().speculative_tokens; places > 0)
    write_speculation(page, stats.speculation, places);
  write_counters(page, engine.metrics());
  write_histograms(page, engine.metrics());
  return {.body = std::move(page).text(), .content_type = "text/plain; version=0.0.4; charset=utf-8"};
}

}  // namespace octavo::server
