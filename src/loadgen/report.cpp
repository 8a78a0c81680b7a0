#include "loadgen/report.h"

#include <algorithm>
#include <vector>

#include "base/format.h"
#include "base/json.h"
#include "base/statistics.h"

namespace octavo::loadgen {
namespace {

struct Latency {
  const char* key;
  const char* title;
  std::vector<double> milliseconds;
};

std::vector<Latency> collect_latencies(std::span<const Outcome> outcomes) {
  Latency first = {"ttft", "Time to first token"};
  Latency per_token = {"tpot", "Time per later token"};
  Latency between = {"itl", "Time between chunks"};
  Latency whole = {"e2el", "Whole request"};
  for (const Outcome& outcome : outcomes) {
    if (!outcome.error.empty()) continue;
    const std::vector<double>& times = outcome.arrivals;
    first.milliseconds.push_back(1e3 * times.front());
    whole.milliseconds.push_back(1e3 * times.back());
    if (outcome.output_tokens > 1) {
      per_token.milliseconds.push_back(1e3 * (times.back() - times.front()) / (outcome.output_tokens - 1));
    }
    for (size_t i = 1; i < times.size(); ++i) between.milliseconds.push_back(1e3 * (times[i] - times[i - 1]));
  }
  return {first, per_token, between, whole};
}

void add_totals(std::span<const Outcome> outcomes, double seconds, Json& json, std::string& text) {
  int64_t completed = 0;
  int64_t input = 0;
  int64_t cached = 0;
  int64_t output = 0;
  for (const Outcome& outcome : outcomes) {
    if (!outcome.error.empty()) continue;
    ++completed;
    input += outcome.input_tokens;
    cached += outcome.cached_tokens;
    output += outcome.output_tokens;
  }
  const auto rate = [&](int64_t count) { return static_cast<double>(count) / seconds; };
  json["duration"] = seconds;
  json["completed"] = completed;
  json["failed"] = std::ssize(outcomes) - completed;
  json["total_input_tokens"] = input;
  json["total_cached_tokens"] = cached;
  json["total_output_tokens"] = output;
  json["request_throughput"] = rate(completed);
  json["output_throughput"] = rate(output);
  json["total_token_throughput"] = rate(input + output);
  text += format("{} of {} requests succeeded in {:.2f} s: {} tokens in ({} cached), {} out\n", completed,
                 outcomes.size(), seconds, input, cached, output);
  text += format("Throughput: {:.2f} requests/s, {:.2f} total tokens/s, {:.2f} output tokens/s\n", rate(completed),
                 rate(input + output), rate(output));
}

}  // namespace

Report make_report(const LoadOptions& options, std::span<const Outcome> outcomes, double seconds) {
  Json json = {{"backend", options.backend}, {"model_id", options.model}, {"num_prompts", outcomes.size()}};
  json["request_rate"] = options.request_rate ? Json(*options.request_rate) : Json();
  json["max_concurrency"] = options.max_concurrency ? Json(*options.max_concurrency) : Json();
  std::string text;
  add_totals(outcomes, seconds, json, text);

  text += format("{:<22}{:>11}{:>11}{:>11}", "Milliseconds", "mean", "std", "median");
  for (const int percent : options.metric_percentiles) text += format("{:>11}", format("p{}", percent));
  for (const Latency& latency : collect_latencies(outcomes)) {
    const Statistics statistics(latency.milliseconds);
    const auto add = [&](const std::string& name, double value) {
      json[format("{}_{}_ms", name, latency.key)] = value;
      text += format("{:>11.2f}", value);
    };
    text += format("\n{:<22}", latency.title);
    add("mean", statistics.mean());
    add("std", statistics.deviation());
    add("median", statistics.percentile(50));
    for (const int percent : options.metric_percentiles) add(format("p{}", percent), statistics.percentile(percent));
  }
  return {text + '\n', json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n'};
}

}  // namespace octavo::loadgen
