#include "engine/meter.h"

#include <algorithm>

namespace octavo {
namespace {

double seconds(Instant from, Instant to) { return std::chrono::duration<double>(to - from).count(); }

}  // namespace

Meter::Meter(Metrics& metrics, const Request& request, int max_model_len, bool prefix_caching)
    : metrics_(&metrics),
      prompt_tokens_(static_cast<int>(request.prompt.size())),
      max_tokens_(request.params.max_tokens.value_or(max_model_len - prompt_tokens_)),
      queries_cache_(prefix_caching && !request.params.prompt_logprobs),
      choices_(request.params.n),
      unfinished_(request.params.n) {}

void Meter::count_token(int choice, const Progress& progress) {
  if (progress.ending == Ending::kAbort) return;
  const bool is_dropped = max_tokens_ == 0 || progress.ending == Ending::kDeadEnd;
  Timeline& timeline = choices_[choice];
  if (timeline.tokens == 0) {
    timeline = {.cached_tokens = progress.cached_tokens, .admitted = progress.admitted, .first_token = progress.drawn};
    metrics_->time_to_first_token.observe(seconds(arrival_, progress.drawn));
    metrics_->computed_prompt_tokens += prompt_tokens_ - progress.cached_tokens;
    metrics_->cached_prompt_tokens += progress.cached_tokens;
    if (queries_cache_) {
      metrics_->prefix_cache_queries += prompt_tokens_;
      metrics_->prefix_cache_hits += progress.cached_tokens;
    }
  } else if (!is_dropped) {
    metrics_->inter_token_latency.observe(seconds(timeline.last_token, progress.drawn));
  }
  timeline.last_token = progress.drawn;
  if (is_dropped) return;
  ++timeline.tokens;
  ++metrics_->generation_tokens;
}

void Meter::count_finish(int choice, FinishReason reason) {
  if (reason == FinishReason::kAbort) {
    ++metrics_->aborted;
    --unfinished_;
    return;
  }
  const Timeline& timeline = choices_[choice];
  ++(reason == FinishReason::kStop ? metrics_->stopped : metrics_->reached_length);

  const double decoding = seconds(timeline.first_token, timeline.last_token);
  metrics_->e2e_latency.observe(seconds(arrival_, timeline.last_token));
  metrics_->queue_time.observe(seconds(arrival_, timeline.admitted));
  metrics_->inference_time.observe(seconds(timeline.admitted, timeline.last_token));
  metrics_->prefill_time.observe(seconds(timeline.admitted, timeline.first_token));
  metrics_->decode_time.observe(decoding);
  if (timeline.tokens > 1) metrics_->time_per_output_token.observe(decoding / (timeline.tokens - 1));

  metrics_->prompt_length.observe(prompt_tokens_);
  metrics_->computed_prompt_length.observe(prompt_tokens_ - timeline.cached_tokens);
  metrics_->output_length.observe(timeline.tokens);
  metrics_->max_tokens.observe(max_tokens_);
  longest_output_ = std::max(longest_output_, timeline.tokens);
  if (--unfinished_ > 0) return;
  metrics_->longest_output_length.observe(longest_output_);
  metrics_->n.observe(static_cast<double>(choices_.size()));
}

void Meter::count_unfinished(bool engine_failed) {
  (engine_failed ? metrics_->failed : metrics_->aborted) += unfinished_;
}

}  // namespace octavo
