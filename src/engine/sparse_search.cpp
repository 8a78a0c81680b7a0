#include "engine/sparse_search.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "base/progress_bar.h"
#include "base/results_file.h"
#include "engine/deployment.h"
#include "engine/loading.h"
#include "engine/ranks.h"
#include "engine/sparse_prefill.h"
#include "worker/worker.h"

namespace octavo {
namespace {

constexpr int kUsualLength = 30'000;
constexpr int kUsualBudget = 1024;
// The last rows of each chunk are compared, but for those that the estimate was made from.
constexpr int kSelectedRows = SparseChunks::kShortest;
constexpr int kComparedRows = kSelectedRows - OCTAVO_SPARSE_PROBES;

// MInference's, scaled to the budget. Of two that do equally well the earlier wins, so the cheap ones come first.
std::vector<OctavoPattern> list_candidates(int budget) {
  const auto scaled = [&](int count) {
    return static_cast<int>(std::max<int64_t>(int64_t{count} * budget / kUsualBudget, 1));
  };
  std::vector<OctavoPattern> candidates = {{OCTAVO_A_SHAPE, scaled(100), scaled(800)}};
  for (const auto& [columns, diagonals] : {std::pair(30, 800), {100, 750}, {500, 700}, {3500, 100}}) {
    candidates.push_back({OCTAVO_VERTICAL_SLASH, scaled(columns), scaled(diagonals)});
  }
  // It is tried within the budget, but a file cannot make it keep fewer than kUsualBlocks.
  if (budget >= kUsualBudget) {
    candidates.push_back({.kind = OCTAVO_BLOCK_SPARSE, .blocks = std::min(budget / OCTAVO_POOLED_KEYS, kUsualBlocks)});
  }
  return candidates;
}

// Made-up records, and then a question about one of them.
std::vector<TokenId> make_retrieval_prompt(const Tokenizer& tokenizer, int length) {
  std::mt19937 random(length);
  const auto code = [&] { return format("{:08x}", random()); };
  const std::string wanted = code();
  const std::vector<TokenId> question = tokenizer.encode(format("\nWhat is the value of \"{}\"? It is", wanted), false);
  std::vector<TokenId> tokens = tokenizer.encode("Remember these keys and their values.\n", true);
  for (bool is_placed = false; std::ssize(tokens) < length;) {
    const bool is_due = !is_placed && 2 * std::ssize(tokens) > length;
    const std::string key = is_due ? wanted : code();
    std::ranges::copy(tokenizer.encode(format("\"{}\": \"{}\",\n", key, code()), false), std::back_inserter(tokens));
    is_placed = is_placed || is_due;
  }
  tokens.resize(length);
  if (question.size() <= tokens.size()) std::ranges::copy_backward(question, tokens.end());
  return tokens;
}

// The values of one attention layer that are compared, each at the output rows.
struct Trial {
  int layer;
  int32_t dense;
  std::vector<int32_t> sparse;              // For each candidate.
  std::vector<double> sizes;                // For each head, the dense outputs' sum of squares.
  std::vector<std::vector<double>> misses;  // Of the differences, for each head and candidate.
};

int32_t add_value(Program& program, int32_t like, OctavoRows rows) {
  OctavoValue value = program.values[like];
  value.rows = rows;
  program.values.push_back(value);
  return static_cast<int32_t>(program.values.size()) - 1;
}

int32_t add_selection(Program& program, int32_t in) {
  const int32_t out = add_value(program, in, OCTAVO_ROWS_OUTPUTS);
  program.ops.push_back({.size = sizeof(OctavoOp), .kind = OCTAVO_OP_SELECT, .select = {in, out}});
  program.kept_values.push_back(out);
  return out;
}

std::vector<Trial> add_trials(Program& program, const std::vector<OctavoPattern>& candidates) {
  std::vector<Trial> trials;
  int layer = -1;
  for (OctavoOp op : std::exchange(program.ops, {})) {
    program.ops.push_back(op);
    if (op.kind != OCTAVO_OP_ATTENTION) continue;
    ++layer;
    OctavoAttention& attention = op.attention;
    if (program.cache_groups[attention.cache.group].window > 0) continue;
    Trial& trial = trials.emplace_back(layer, add_selection(program, attention.out));
    trial.sizes.resize(attention.heads);
    trial.misses.assign(attention.heads, std::vector<double>(candidates.size()));
    for (const OctavoPattern& candidate : candidates) {
      attention.patterns = program.patterns.emplace_back(attention.heads, candidate).data();
      attention.out = add_value(program, attention.out, OCTAVO_ROWS_TOKENS);
      program.ops.push_back(op);
      trial.sparse.push_back(add_selection(program, attention.out));
    }
  }
  return trials;
}

void compare(Worker& worker, Trial& trial) {
  const std::vector<float> dense = worker.read_value(trial.dense, kComparedRows);
  const size_t heads = trial.sizes.size(), head_dim = dense.size() / kComparedRows / heads;
  for (size_t i = 0; i < dense.size(); ++i) trial.sizes[i / head_dim % heads] += std::pow(dense[i], 2);
  for (size_t candidate = 0; candidate < trial.sparse.size(); ++candidate) {
    const std::vector<float> sparse = worker.read_value(trial.sparse[candidate], kComparedRows);
    for (size_t i = 0; i < dense.size(); ++i) {
      trial.misses[i / head_dim % heads][candidate] += std::pow(sparse[i] - dense[i], 2);
    }
  }
}

void read_prompt(Worker& worker, Scheduler& scheduler, int length, std::vector<Trial>& trials) {
  ProgressBar progress("searching", 0, length, ProgressBar::Unit::kItems);
  while (std::optional<Step> step = scheduler.schedule()) {
    OctavoSpan& span = step->spans.front();
    const int wanted = span.output_count;
    if (span.is_sparse != 0) {
      step->queries.insert(step->queries.begin(), kSelectedRows - wanted, {.top_logprobs = OCTAVO_NONE});
      span.output_count = kSelectedRows;
    }
    worker.forward(*step);
    worker.sample(*step, {});
    const StepResult result = worker.wait(*step);
    scheduler.retire({result.end() - wanted, result.end()});
    if (span.is_sparse != 0) {
      for (Trial& trial : trials) compare(worker, trial);
    }
    progress.add(span.token_count);
  }
}

// A head's score is 1 less its relative error.
std::string describe_best(const std::vector<Trial>& trials, const std::vector<OctavoPattern>& candidates,
                          PatternShape shape) {
  Patterns patterns(shape.layers);
  std::vector<std::vector<double>> scores(shape.layers);
  for (const Trial& trial : trials) {
    for (size_t head = 0; const std::vector<double>& misses : trial.misses) {
      const auto best = std::ranges::min_element(misses);
      patterns[trial.layer].push_back(candidates[best - misses.begin()]);
      scores[trial.layer].push_back(
          1 - std::sqrt(*best / std::max(trial.sizes[head++], std::numeric_limits<double>::min())));
    }
  }
  return write_patterns(patterns, scores);
}

std::vector<TokenId> choose_prompt(const SparseSearchOptions& search, const Tokenizer& tokenizer, int length) {
  if (search.prompt_file.empty()) return make_retrieval_prompt(tokenizer, length);
  std::vector<TokenId> tokens = tokenizer.encode(read_text_file(search.prompt_file), true);
  tokens.resize(std::min<size_t>(tokens.size(), length));
  return tokens;
}

void check_search(const EngineOptions& options, const SparseSearchOptions& search) {
  check_options(options);
  if (options.tensor_parallel_size * options.pipeline_parallel_size > 1) {
    throw InvalidArgument("tensor_parallel_size",
                          "sparse-search runs on one rank: --quantization may make the model fit");
  }
  if (options.skip_tokenizer_init) throw InvalidArgument("skip_tokenizer_init", "sparse-search needs the tokenizer");
  if (search.input_len && *search.input_len < SparseChunks::kShortest) {
    throw InvalidArgument("input_len", "--input-len must be at least {}, not {}", SparseChunks::kShortest,
                          *search.input_len);
  }
}

}  // namespace

void search_patterns(EngineOptions options, const SparseSearchOptions& search) {
  options.sparse_prefill = "minference";
  options.sparse_prefill_config.clear();
  options.language_model_only = true;
  check_search(options, search);
  if (search.output.empty()) throw InvalidArgument("output", "--output must name a file");
  const ResultsFile output(search.output, "output");
  const auto [folder, tokenizer_folder] = locate_folders(options, options.load_format != "dummy");
  const std::vector<OctavoPattern> candidates = list_candidates(search.budget);

  std::vector<Trial> trials;
  PatternShape shape;
  const std::unique_ptr<Worker> worker =
      start_worker(options, read_config(options, folder), folder, [&](Program& program) {
        shape = pattern_shape(program, {});
        trials = add_trials(program, candidates);
      });
  const MemoryPlan plan = deploy(options, *worker);
  if (search.input_len > plan.longest_context) {
    throw InvalidArgument("input_len", "--input-len is {}, but a sequence may have only {} tokens", *search.input_len,
                          plan.longest_context);
  }
  Job job = {.prompt = choose_prompt(search, Tokenizer(tokenizer_folder),
                                     search.input_len.value_or(std::min(kUsualLength, plan.longest_context)))};
  const auto length = static_cast<int>(job.prompt.size());
  const SparseChunks chunks = choose_chunks(options, plan.device);
  job.indivisible = chunks.of_prompt(length);
  if (job.indivisible.empty()) {
    throw InvalidArgument("sparse_prefill_start",
                          "the prompt has {} tokens, but sparse prefill begins after {}: lower --sparse-prefill-start",
                          length, chunks.start);
  }

  Scheduler scheduler(choose_scheduling(options, plan, worker->surveys()));
  scheduler.add(std::move(job));
  read_prompt(*worker, scheduler, length, trials);
  output.write(describe_best(trials, candidates, shape));
  log_info("Wrote {}, from a prompt of {} tokens", search.output, length);
}

}  // namespace octavo
