#include "loadgen/workload.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "base/error.h"
#include "base/json.h"
#include "checkpoint/hub/hub.h"
#include "text/tokenizer/tokenizer.h"

namespace octavo::loadgen {
namespace {

using Random = std::mt19937_64;

// After a space, each is one token in the tokenizers in common use, so lengths need no tokenizer.
constexpr std::array kWords = {
    "air",  "art",   "back", "book",  "box",   "call", "car",  "case", "city", "day",   "door", "end",  "eye",
    "face", "fact",  "food", "form",  "game",  "girl", "hand", "head", "home", "hour",  "idea", "job",  "kind",
    "land", "law",   "life", "line",  "man",   "mind", "name", "news", "note", "order", "page", "part", "plan",
    "rate", "river", "road", "room",  "rule",  "sea",  "side", "sign", "star", "table", "team", "time", "town",
    "tree", "type",  "view", "voice", "water", "way",  "week", "wind", "word", "work",  "year", "zero"};
// Ids that even small vocabularies have, and that are rarely special.
constexpr int kFirstId = 128;
constexpr int kIdCount = 4 * static_cast<int>(kWords.size());

void append_random(std::vector<TokenId>& ids, int count, Random& random) {
  for (int i = 0; i < count; ++i) ids.push_back(kFirstId + static_cast<int>(random() % kIdCount));
}

Prompt continue_randomly(std::vector<TokenId> ids, int count, int output_len, const LoadOptions& options,
                         Random& random) {
  append_random(ids, count, random);
  Prompt prompt = {.input_len = static_cast<int>(ids.size()), .output_len = output_len};
  if (options.skip_tokenizer_init) {
    prompt.input = std::move(ids);
    return prompt;
  }
  auto& text = std::get<std::string>(prompt.input);
  for (const TokenId id : ids) text.append(" ").append(kWords[id % kWords.size()]);
  return prompt;
}

std::vector<Prompt> random_prompts(const LoadOptions& options, Random& random) {
  const double ratio = options.random_range_ratio;
  if (ratio < 0 || ratio >= 1) {
    throw InvalidArgument("random-range-ratio", "--random-range-ratio must be at least 0 and below 1, not {}", ratio);
  }
  const auto around = [&](int length) {
    const auto spread = static_cast<int64_t>(length * ratio);
    return static_cast<int>(length - spread + static_cast<int64_t>(random() % (2 * spread + 1)));
  };
  std::vector<TokenId> prefix;
  append_random(prefix, options.random_prefix_len, random);
  std::vector<Prompt> prompts(options.num_prompts);
  for (Prompt& prompt : prompts) {
    const int input_len = around(options.random_input_len);
    prompt = continue_randomly(prefix, input_len, around(options.random_output_len), options, random);
  }
  return prompts;
}

std::vector<Prompt> shared_prefix_prompts(const LoadOptions& options, Random& random) {
  std::vector<std::vector<TokenId>> prefixes(std::min(options.prefix_repetition_num_prefixes, options.num_prompts));
  for (auto& prefix : prefixes) append_random(prefix, options.prefix_repetition_prefix_len, random);
  std::vector<Prompt> prompts(options.num_prompts);
  for (size_t i = 0; i < prompts.size(); ++i) {
    prompts[i] = continue_randomly(prefixes[i % prefixes.size()], options.prefix_repetition_suffix_len,
                                   options.prefix_repetition_output_len, options, random);
  }
  std::ranges::shuffle(prompts, random);
  return prompts;
}

// The first two turns of each conversation that has them.
std::vector<std::array<std::string, 2>> read_exchanges(const std::string& path) {
  const Json file = read_json_file(path);
  if (!file.is_array()) throw LoadError("{}: expected ShareGPT's list of conversations, got {}", path, excerpt(file));
  std::vector<std::array<std::string, 2>> exchanges;
  for (size_t index = 0; index < file.size(); ++index) {
    try {
      const Json& turns = file[index].at("conversations");
      if (turns.size() < 2) continue;
      exchanges.push_back({turns.at(0).at("value").get<std::string>(), turns.at(1).at("value").get<std::string>()});
    } catch (const Json::exception&) {
      throw LoadError("{}: entry {} is not like {{\"conversations\": [{{\"value\": \"...\"}}]}}: {}", path, index,
                      excerpt(file[index]));
    }
  }
  return exchanges;
}

// Keeps the exchanges that vLLM's benchmark keeps, and repeats them if there are too few.
std::vector<Prompt> sharegpt_prompts(const LoadOptions& options, Random& random) {
  constexpr int kShortest = 4;
  constexpr int kLongestInput = 1024;
  constexpr int kLongestExchange = 2048;
  if (options.dataset_path.empty()) throw InvalidArgument("dataset-path", "the sharegpt dataset needs --dataset-path");
  if (options.skip_tokenizer_init) throw InvalidArgument("dataset-name", "the sharegpt dataset needs a tokenizer");
  auto exchanges = read_exchanges(options.dataset_path);
  std::ranges::shuffle(exchanges, random);

  const Tokenizer tokenizer(
      locate_model({.model = options.tokenizer.empty() ? options.model : options.tokenizer, .weights = false}));
  const auto length = [&](const std::string& text) { return static_cast<int>(tokenizer.encode(text, true).size()); };
  std::vector<Prompt> prompts;
  for (const auto& [question, answer] : exchanges) {
    if (std::ssize(prompts) == options.num_prompts) break;
    const Prompt prompt = {question, length(question), options.sharegpt_output_len.value_or(length(answer))};
    const bool is_short =
        prompt.input_len < kShortest || (!options.sharegpt_output_len && prompt.output_len < kShortest);
    const bool is_long = prompt.input_len > kLongestInput || prompt.output_len > kLongestExchange - prompt.input_len;
    if (!is_short && !is_long) prompts.push_back(prompt);
  }
  if (prompts.empty()) {
    throw LoadError("{}: no conversation opens with {} to {} tokens and stays within {} with its answer",
                    options.dataset_path, kShortest, kLongestInput, kLongestExchange);
  }
  for (size_t i = 0; std::ssize(prompts) < options.num_prompts; ++i) prompts.push_back(prompts[i]);
  return prompts;
}

// Gaps follow a gamma distribution, which at a burstiness of 1 gives a Poisson process.
void space_out(std::vector<Prompt>& prompts, double rate, double burstiness, Random& random) {
  if (!(rate > 0)) throw InvalidArgument("request-rate", "--request-rate must be positive, not {}", rate);
  if (burstiness <= 0) throw InvalidArgument("burstiness", "--burstiness must be positive, not {}", burstiness);
  if (std::isinf(rate)) return;
  std::gamma_distribution<double> gap(burstiness, 1 / (rate * burstiness));
  for (size_t i = 1; i < prompts.size(); ++i) prompts[i].start = prompts[i - 1].start + gap(random);
}

}  // namespace

Workload make_workload(const LoadOptions& options) {
  Random random(options.seed);
  Workload workload = {.warmup = continue_randomly({}, 8, 8, options, random)};
  if (options.dataset_name == "random") {
    workload.prompts = random_prompts(options, random);
  } else if (options.dataset_name == "prefix_repetition") {
    workload.prompts = shared_prefix_prompts(options, random);
  } else if (options.dataset_name == "sharegpt") {
    workload.prompts = sharegpt_prompts(options, random);
  } else {
    throw InvalidArgument("dataset-name", "--dataset-name must be random, prefix_repetition or sharegpt, not '{}'",
                          options.dataset_name);
  }
  space_out(workload.prompts, options.request_rate.value_or(INFINITY), options.burstiness, random);
  return workload;
}

}  // namespace octavo::loadgen
