#include "engine/sparse_search.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "base/progress_bar.h"
#include "base/results_file.h"
#include "engine/deployment.h"
#include "engine/loading.h"
#include "engine/ranks.h"
#include "engine/sparse_candidates.h"
#include "engine/sparse_prefill.h"
#include "worker/worker.h"

namespace octavo {
namespace {

constexpr int kLeastLength = SparseChunks::kShortest + SparseChunks::kDenseEnd;
constexpr int kUsualLength = 30'000;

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

// The values of one attention layer that are compared.
struct Trial {
  int layer;
  int32_t dense;
  std::vector<int32_t> sparse;  // For each candidate.
  std::vector<double> sizes;    // For each head, the dense outputs' sum of squares.
  Misses misses;
};

std::vector<Trial> add_trials(Program& program, const std::vector<OctavoPattern>& candidates) {
  std::vector<Trial> trials;
  int layer = -1;
  for (OctavoOp op : std::exchange(program.ops, {})) {
    program.ops.push_back(op);
    if (op.kind != OCTAVO_OP_ATTENTION) continue;
    ++layer;
    OctavoAttention& attention = op.attention;
    if (program.cache_groups[attention.cache.group].window > 0) continue;
    Trial& trial = trials.emplace_back(layer, program.kept_values.emplace_back(attention.out));
    trial.sizes.resize(attention.heads);
    trial.misses.assign(attention.heads, std::vector<double>(candidates.size()));
    for (const OctavoPattern& candidate : candidates) {
      attention.patterns = program.patterns.emplace_back(attention.heads, candidate).data();
      attention.out = static_cast<int32_t>(program.values.size());
      program.values.push_back(program.values[trial.dense]);
      program.ops.push_back(op);
      trial.sparse.push_back(program.kept_values.emplace_back(attention.out));
    }
  }
  return trials;
}

void compare(Worker& worker, int rows, Trial& trial) {
  const std::vector<float> dense = worker.read_value(trial.dense, rows);
  const size_t heads = trial.sizes.size(), head_dim = dense.size() / rows / heads;
  const auto add_squares = [&](const auto& element, const auto& total_of) {
    for (size_t first = 0; first < dense.size(); first += head_dim) {
      double sum = 0;
      for (size_t i = first; i < first + head_dim; ++i) sum += element(i) * element(i);
      total_of(first / head_dim % heads) += sum;
    }
  };
  add_squares([&](size_t i) { return dense[i]; }, [&](size_t head) -> double& { return trial.sizes[head]; });
  for (size_t candidate = 0; candidate < trial.sparse.size(); ++candidate) {
    const std::vector<float> sparse = worker.read_value(trial.sparse[candidate], rows);
    add_squares([&](size_t i) { return sparse[i] - dense[i]; },
                [&](size_t head) -> double& { return trial.misses[head][candidate]; });
  }
}

void read_prompt(Worker& worker, Scheduler& scheduler, int length, std::vector<Trial>& trials) {
  ProgressBar progress("searching", 0, length, ProgressBar::Unit::kItems);
  while (const std::optional<Step> step = scheduler.schedule()) {
    worker.forward(*step);
    worker.sample(*step, {});
    scheduler.retire(worker.wait(*step));
    const OctavoSpan& span = step->spans.front();
    for (Trial& trial : trials) {
      // The rows that the estimate was made from would flatter it.
      if (span.is_sparse != 0) compare(worker, span.token_count - OCTAVO_SPARSE_PROBES, trial);
    }
    progress.add(span.token_count);
  }
}

double ratio(double part, double whole) { return part / std::max(whole, std::numeric_limits<double>::min()); }

// A head's misses count as a share of its whole layer's output, so that a head that says little may be sloppy.
Misses weigh_misses(const std::vector<Trial>& trials) {
  Misses all;
  for (const Trial& trial : trials) {
    const double size = std::accumulate(trial.sizes.begin(), trial.sizes.end(), 0.0);
    for (const std::vector<double>& head : trial.misses) {
      for (double& miss : all.emplace_back(head)) miss = ratio(miss, size);
    }
  }
  return all;
}

std::vector<int> choose_for_density(double density, const std::vector<OctavoPattern>& candidates,
                                    std::span<const Indivisible> chunks, const Misses& misses) {
  std::vector<double> densities;
  densities.reserve(candidates.size());
  for (const OctavoPattern& candidate : candidates) densities.push_back(density_of(candidate, chunks));
  if (const double least = std::ranges::min(densities); least > density) {
    log_warning("--density is {}, but the smallest pattern keeps {:.3f} of so short a prompt", density, least);
  }
  return choose_within(density, densities, misses);
}

// A head's score is 1 less its relative error.
std::string describe(const std::vector<Trial>& trials, const std::vector<OctavoPattern>& candidates,
                     const std::vector<int>& choices, PatternShape shape) {
  Patterns patterns(shape.layers);
  std::vector<std::vector<double>> scores(shape.layers);
  for (auto choice = choices.begin(); const Trial& trial : trials) {
    for (size_t head = 0; head < trial.sizes.size(); ++head, ++choice) {
      patterns[trial.layer].push_back(candidates[*choice]);
      scores[trial.layer].push_back(1 - std::sqrt(ratio(trial.misses[head][*choice], trial.sizes[head])));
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
  if (search.output.empty()) throw InvalidArgument("output", "--output must name a file");
  if (search.budget && search.density) throw InvalidArgument("density", "give --budget or --density, not both");
  if (search.density && !(*search.density > 0 && *search.density <= 1)) {
    throw InvalidArgument("density", "--density must be above 0 and at most 1, not {}", *search.density);
  }
  if (search.input_len && *search.input_len < kLeastLength) {
    throw InvalidArgument("input_len", "--input-len must be at least {}, not {}", kLeastLength, *search.input_len);
  }
}

}  // namespace

void search_patterns(EngineOptions options, const SparseSearchOptions& search) {
  options.sparse_prefill = "minference";
  options.sparse_prefill_config.clear();
  options.language_model_only = true;
  options.max_num_seqs = 1;
  check_search(options, search);
  const ResultsFile output(search.output, "output");
  const auto [folder, tokenizer_folder] = locate_folders(options, options.load_format != "dummy");
  const std::vector<OctavoPattern> candidates = search.density
                                                    ? list_graded_candidates(search.input_len.value_or(kUsualLength))
                                                    : list_equal_candidates(search.budget.value_or(kUsualBudget));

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
  scheduler.add(job);
  read_prompt(*worker, scheduler, length, trials);
  const Misses misses = weigh_misses(trials);
  const std::vector<int> choices =
      search.density ? choose_for_density(*search.density, candidates, job.indivisible, misses) : choose_best(misses);
  output.write(describe(trials, candidates, choices, shape));
  log_info("Wrote {}, from a prompt of {} tokens", search.output, length);
}

}  // namespace octavo
