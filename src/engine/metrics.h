// What has been served since the start. Any thread may add to it or read it, without a lock. As in
// vLLM, each of a request's n choices counts as a request.

#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

namespace octavo {

using Counter = std::atomic<uint64_t>;

class Histogram {
 public:
  // Each bucket's greatest value, in rising order. One more bucket takes the rest.
  explicit Histogram(std::vector<double> bounds) : bounds_(std::move(bounds)), counts_(bounds_.size() + 1) {}

  void observe(double value);

  const std::vector<double>& bounds() const { return bounds_; }
  uint64_t count(size_t bucket) const { return counts_[bucket]; }
  double sum() const { return sum_; }

 private:
  std::vector<double> bounds_;
  std::vector<Counter> counts_;
  std::atomic<double> sum_ = 0;
};

struct Metrics {
  // The buckets are vLLM's, which for lengths depend on the context.
  explicit Metrics(int max_model_len);

  Counter computed_prompt_tokens = 0;
  Counter cached_prompt_tokens = 0;
  Counter generation_tokens = 0;
  // Of tokens.
  Counter prefix_cache_queries = 0;
  Counter prefix_cache_hits = 0;
  // Requests, by how they ended.
  Counter stopped = 0;
  Counter reached_length = 0;
  Counter aborted = 0;
  Counter failed = 0;
  Counter refused = 0;  // For a full queue. These count once, whatever their n.

  // In seconds.
  Histogram time_to_first_token;
  Histogram inter_token_latency;
  Histogram time_per_output_token;
  Histogram e2e_latency;
  Histogram queue_time;
  Histogram inference_time;
  Histogram prefill_time;
  Histogram decode_time;

  Histogram step_tokens;
  Histogram prompt_length;
  Histogram computed_prompt_length;
  Histogram output_length;
  Histogram longest_output_length;  // Among a request's choices.
  Histogram max_tokens;
  Histogram n;
};

}  // namespace octavo
