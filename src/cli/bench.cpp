#include "cli/bench.h"

#include <algorithm>
#include <chrono>
#include <iostream>
#include <optional>
#include <random>

#include "base/doorbell.h"
#include "base/error.h"
#include "base/json.h"
#include "base/results_file.h"
#include "base/statistics.h"
#include "engine/engine.h"
#include "server/submission.h"

namespace octavo {
namespace {

struct Batch {
  int prompts = 0;
  int input_len = 0;
  int output_len = 0;
};

// In seconds.
struct Timing {
  double total = 0;
  double first_token = 0;             // Until every sequence has one.
  std::optional<double> decode_step;  // Unset if the sequences never all decoded together.
};

// Times a batch from its submission.
class Stopwatch {
 public:
  explicit Stopwatch(size_t sequences) : tokens_(sequences), unstarted_(sequences) {}

  void record(size_t sequence, const ChoiceDelta& delta) {
    timing_.total = std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
    const bool first = tokens_[sequence] == 0 && !delta.tokens.empty();
    tokens_[sequence] += delta.tokens.size();
    if (first && --unstarted_ == 0) {
      timing_.first_token = timing_.total;
      pacer_ = sequence;
      pacer_start_ = tokens_[sequence];
    } else if (sequence == pacer_ && !any_finished_ && !delta.tokens.empty()) {
      timing_.decode_step =
          (timing_.total - timing_.first_token) / static_cast<double>(tokens_[sequence] - pacer_start_);
    }
    if (delta.finish) any_finished_ = true;
  }

  const Timing& timing() const { return timing_; }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::vector<size_t> tokens_;
  size_t unstarted_;
  bool any_finished_ = false;
  // The last sequence to start. Both ends of the decoding stretch are read from it, so the order in
  // which a step's tokens are polled cannot add or drop a step.
  std::optional<size_t> pacer_;
  size_t pacer_start_ = 0;
  Timing timing_;
};

class Bench {
 public:
  Bench(const EngineOptions& engine, const BenchOptions& options)
      : options_(options), engine_(engine), random_(options.seed) {}

  Timing run(const Batch& batch) {
    std::vector<Request> requests(batch.prompts);
    for (Request& request : requests) request = random_request(batch);

    Doorbell doorbell;
    Stopwatch stopwatch(requests.size() * options_.n);
    server::Submission submission(engine_, std::move(requests), [&] { doorbell.ring(); });
    while (!submission.finished()) {
      doorbell.answer();
      submission.poll([&](size_t i, const Update& update) {
        for (const ChoiceDelta& delta : update.choices) stopwatch.record(i * options_.n + delta.index, delta);
      });
    }
    return stopwatch.timing();
  }

  Json describe(const Batch& batch) const {
    return {{"device", engine_.info().device},
            {"dtype", engine_.info().dtype},
            {"input_len", batch.input_len},
            {"output_len", batch.output_len},
            {"n", options_.n}};
  }

 private:
  // Every prompt is drawn afresh, so that none finds a page in the prefix cache.
  Request random_request(const Batch& batch) {
    Request request{.prompt = std::vector<TokenId>(batch.input_len),
                    .params = {.n = options_.n,
                               .temperature = options_.temperature,
                               .top_p = options_.top_p,
                               .seed = random_(),
                               .max_tokens = batch.output_len,
                               .ignore_eos = true}};
    for (TokenId& token : request.prompt) token = static_cast<TokenId>(random_() % engine_.info().vocab_size);
    return request;
  }

  BenchOptions options_;
  Engine engine_;
  std::mt19937_64 random_;
};

std::vector<Batch> cases_of(const LatencyOptions& options) {
  const size_t count = std::max({options.batch_size.size(), options.input_len.size(), options.output_len.size()});
  const auto pick = [&](const char* name, const std::vector<int>& values, size_t i) {
    if (values.size() == 1) return values.front();
    if (values.size() == count) return values[i];
    throw InvalidArgument(name, "--{} has {} values, but there are {} cases", name, values.size(), count);
  };
  std::vector<Batch> cases(count);
  for (size_t i = 0; i < count; ++i) {
    cases[i] = {pick("batch-size", options.batch_size, i), pick("input-len", options.input_len, i),
                pick("output-len", options.output_len, i)};
  }
  return cases;
}

Json measure_latency(Bench& bench, const Batch& batch, const LatencyOptions& options) {
  for (int i = 0; i < options.num_iters_warmup; ++i) bench.run(batch);
  std::vector<double> latencies;
  std::vector<double> first_tokens;
  std::vector<double> decode_steps;
  for (int i = 0; i < options.num_iters; ++i) {
    const Timing timing = bench.run(batch);
    latencies.push_back(timing.total);
    first_tokens.push_back(timing.first_token);
    if (timing.decode_step) decode_steps.push_back(*timing.decode_step);
  }

  const Statistics latency(latencies);
  const double first_token = Statistics(first_tokens).percentile(50);
  const double decode_step = Statistics(decode_steps).percentile(50);
  std::cout << format("batch {}, {} in, {} out: latency {:.4f} s, first token {:.3f} ms, decode step {}\n",
                      batch.prompts, batch.input_len, batch.output_len, latency.mean(), first_token * 1e3,
                      decode_steps.empty() ? "unknown (the batch never decoded all together)"
                                           : format("{:.4f} ms", decode_step * 1e3))
            << std::flush;

  Json result = bench.describe(batch);
  result["batch_size"] = batch.prompts;
  result["avg_latency"] = latency.mean();
  result["std_latency"] = latency.deviation();
  result["latencies"] = latencies;
  for (const int percent : {10, 25, 50, 75, 90, 99}) {
    result["percentiles"][std::to_string(percent)] = latency.percentile(percent);
  }
  result["time_to_first_token"] = first_token;
  result["decode_step"] = decode_step;
  return result;
}

}  // namespace

void bench_latency(const EngineOptions& engine_options, const BenchOptions& bench_options,
                   const LatencyOptions& options) {
  const std::vector<Batch> cases = cases_of(options);
  const ResultsFile file(bench_options.output_json);
  Bench bench(engine_options, bench_options);
  Json results;
  for (const Batch& batch : cases) {
    results.push_back(measure_latency(bench, batch, options));
    // After each case, so that an interrupted run keeps what it has measured.
    file.write((cases.size() == 1 ? results.front() : results).dump(2) + '\n');
  }
}

void bench_throughput(const EngineOptions& engine_options, const BenchOptions& bench_options,
                      const ThroughputOptions& options) {
  const ResultsFile file(bench_options.output_json);
  Bench bench(engine_options, bench_options);
  const Batch batch{options.num_prompts, options.input_len, options.output_len};
  const double seconds = bench.run(batch).total;
  const int64_t output_tokens = int64_t{batch.prompts} * bench_options.n * batch.output_len;
  const int64_t tokens = int64_t{batch.prompts} * batch.input_len + output_tokens;
  const auto rate = [&](int64_t count) { return static_cast<double>(count) / seconds; };
  std::cout << format("Throughput: {:.2f} requests/s, {:.2f} total tokens/s, {:.2f} output tokens/s\n",
                      rate(batch.prompts), rate(tokens), rate(output_tokens));

  Json result = bench.describe(batch);
  result["elapsed_time"] = seconds;
  result["num_requests"] = batch.prompts;
  result["total_num_tokens"] = tokens;
  result["requests_per_second"] = rate(batch.prompts);
  result["tokens_per_second"] = rate(tokens);
  result["output_tokens_per_second"] = rate(output_tokens);
  file.write(result.dump(2) + '\n');
}

}  // namespace octavo
