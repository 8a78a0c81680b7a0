#include "schedule/fake_worker.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <tuple>

namespace octavo::test {
namespace {

uint64_t mix(uint64_t state, uint64_t value) { return scramble(state * 31 + value + 1); }

// The row's token, and the rest of its run if it is part of an image.
uint64_t hash_visible_tokens(std::span<const TokenId> tokens, size_t row) {
  uint64_t hash = mix(0, tokens[row]);
  for (; row < tokens.size() && tokens[row] >= kFirstImageToken; ++row) {
    hash = mix(hash, tokens[row]);
  }
  return hash;
}

// A row of a sparse chunk depends on all the chunk's tokens, and on where it begins.
uint64_t hash_chunk(std::span<const TokenId> tokens) {
  return std::accumulate(tokens.begin(), tokens.end(), tokens.size(), mix);
}

uint64_t hash_feature(const Digest& tile, int feature) { return mix(tile.front(), feature); }

// 0 for a position that no image has.
uint64_t hash_image_token(const Job& job, int position) {
  for (const ImageRun& run : job.images) {
    if (position < run.begin || position >= run.end) continue;
    const int feature = run.features()[position - run.begin];
    if (feature == Image::kNewline) return 1;
    return hash_feature(run.image->tiles[feature / kFakeFeatures]->digest, feature % kFakeFeatures);
  }
  return 0;
}

ScoredToken score(uint64_t row_hash, TokenId token, int top_logprobs) {
  if (top_logprobs == OCTAVO_NONE) return {token};
  return {token, -static_cast<float>(mix(row_hash, token) % 100000), top_logprobs};
}

TokenId draw(uint64_t row_hash, const SamplingRules& rules, std::span<const TokenId> history, int prompt_count) {
  uint64_t hash = mix(row_hash, rules.settings.noise_key);
  if (rules.has_penalties()) {
    hash = mix(hash, prompt_count);
    for (const TokenId token : history) hash = mix(hash, token);
  }
  return static_cast<TokenId>(hash % kFakeVocabulary);
}

}  // namespace

Outcome run_alone(const Job& job, const CacheSpec& cache) {
  const std::vector<CacheGroup>& groups = cache.groups;
  Outcome outcome;
  std::vector<TokenId> tokens = job.prompt;
  std::vector<uint64_t> rows;
  for (int position = 0; outcome.ending == Ending::kNone; ++position) {
    uint64_t hash = mix(hash_visible_tokens(tokens, position), hash_image_token(job, position));
    if (job.adapter) hash = mix(hash, job.adapter->digest.front());
    for (const auto& [begin, end, kind] : job.indivisible) {
      if (kind != Indivisible::Kind::kSparseChunk || position < begin || position >= end) continue;
      hash = mix(hash, hash_chunk(std::span(tokens).subspan(begin, end - begin)));
    }
    for (int group = 0; group < std::ssize(groups); ++group) {
      for (int earlier = std::max(0, position - groups[group].lookback); earlier < position; ++earlier) {
        hash = mix(hash, rows[earlier] + group);
      }
    }
    for (int piece = 0; position > 0 && piece < cache.state_pages; ++piece) hash = mix(hash, rows.back() - piece);
    rows.push_back(hash);
    if (position + 1 < std::ssize(job.prompt)) {
      if (job.prompt_logprobs == OCTAVO_NONE) continue;
      outcome.prompt_logprobs.push_back(score(hash, tokens[position + 1], job.prompt_logprobs));
      continue;
    }
    tokens.push_back(draw(hash, job.sampling, tokens, static_cast<int>(job.prompt.size())));
    outcome.tokens.push_back(score(hash, tokens.back(), job.logprobs));
    if (std::ssize(outcome.tokens) == job.max_tokens) outcome.ending = Ending::kLength;
    if (std::ranges::count(job.stop_tokens, tokens.back()) > 0) outcome.ending = Ending::kStopToken;
  }
  return outcome;
}

FakeWorker::FakeWorker(const SchedulerOptions& options)
    : options_(options),
      cells_(options.cache.pages * options.cache.page_size),
      host_cells_(options.cache.host_pages * options.cache.page_size),
      slots_(options.slots),
      banks_(options.banks),
      places_(options.tiles.places) {}

StepResult FakeWorker::run(const Step& step) {
  ++step_number_;
  check_limits(step);
  for (const auto& [bank, adapter] : step.bank_updates) banks_.at(bank) = adapter->digest;
  const std::vector<uint64_t> insets = hash_insets(step);
  for (const Admission& admission : step.admissions) slots_.at(admission.slot) = {admission, admission.length};
  std::set<std::tuple<int, int, int>> named;
  for (const OctavoPageUpdate& update : step.page_updates) {
    EXPECT_TRUE(named.emplace(update.slot, update.group, update.index).second);
    const bool is_new = slots_.at(update.slot).pages.insert_or_assign({update.group, update.index}, update.page).second;
    EXPECT_TRUE(is_new || update.group == std::ssize(options_.cache.groups));
  }
  moving_.clear();
  for (const OctavoCopy& copy : step.copies) copy_page(copy);

  StepResult result;
  std::span<const TokenId> remaining = step.tokens;
  for (const OctavoSpan& span : step.spans) {
    Slot& slot = slots_.at(span.slot);
    std::vector<TokenId> tokens(remaining.begin(), remaining.begin() + span.token_count);
    const size_t first_row = step.tokens.size() - remaining.size();
    remaining = remaining.subspan(span.token_count);
    slot.length -= span.rewind;
    bool guesses_hold = true;
    std::ranges::replace(tokens, OCTAVO_NONE, slot.last_drawn);
    for (int row = 0; row < span.token_count; ++row) {
      const uint64_t hash = compute_row(span, tokens, row, insets[first_row + row]);
      if (row < span.token_count - span.output_count) continue;
      OctavoQuery query = step.queries.at(result.size());
      if (query.token == OCTAVO_NONE) {
        EXPECT_GE(row, span.token_count - 1 - span.guesses);
        Admission& admission = slot.admission;
        query.token = draw(hash, admission.sampling, admission.history, admission.prompt_count);
        if (guesses_hold) admission.history.push_back(slot.last_drawn = query.token);
        guesses_hold = guesses_hold && row + 1 < span.token_count && tokens[row + 1] == query.token;
      }
      result.push_back(score(hash, query.token, query.top_logprobs));
    }
    EXPECT_EQ(slot.length, span.length);
  }
  EXPECT_TRUE(remaining.empty());
  EXPECT_EQ(result.size(), step.queries.size());
  return result;
}

// For each of the step's rows, as hash_image_token.
std::vector<uint64_t> FakeWorker::hash_insets(const Step& step) {
  EXPECT_LE(std::ssize(step.encodings), options_.tiles.tiles_per_step);
  for (const auto& [place, tile] : step.encodings) places_.at(place) = tile->digest;
  std::vector<uint64_t> hashes(step.tokens.size());
  for (const Inset& inset : step.insets) {
    for (int row = inset.first_row; const int feature : inset.features) {
      hashes.at(row++) =
          feature == Image::kNewline ? 1 : hash_feature(places_.at(feature / kFakeFeatures), feature % kFakeFeatures);
    }
  }
  return hashes;
}

void FakeWorker::check_limits(const Step& step) const {
  EXPECT_LE(std::ssize(step.tokens), options_.step_tokens);
  EXPECT_LE(std::ssize(step.queries), options_.step_outputs);
  EXPECT_FALSE(step.spans.empty());
  EXPECT_TRUE(options_.stages == 1 || std::ranges::count(step.tokens, OCTAVO_NONE) == 0);
  std::set<int> slots;
  for (const OctavoSpan& span : step.spans) {
    EXPECT_GT(span.token_count, 0);
    EXPECT_LE(span.snapshot_after, span.token_count);
    EXPECT_TRUE(slots.insert(span.slot).second);
  }
  EXPECT_TRUE(std::ranges::is_sorted(step.copies, {}, &OctavoCopy::kind));
  std::set<std::pair<int, PageId>> written;
  for (const OctavoCopy& copy : step.copies) EXPECT_TRUE(written.emplace(copy.kind, copy.to).second);
  for (const OctavoCopy& copy : step.copies) {
    EXPECT_FALSE(copy.kind == OCTAVO_CLONE && written.contains({copy.kind, copy.from}));
  }
}

void FakeWorker::copy_page(const OctavoCopy& copy) {
  const int page_size = options_.cache.page_size;
  const bool saves = copy.kind == OCTAVO_SAVE || copy.kind == OCTAVO_SAVE_BESIDE;
  const bool loads = copy.kind == OCTAVO_LOAD || copy.kind == OCTAVO_LOAD_BESIDE;
  for (int i = 0; i < page_size; ++i) {
    (saves ? host_cells_ : cells_).at(copy.to * page_size + i) =
        (loads ? host_cells_ : cells_).at(copy.from * page_size + i);
  }
  if (copy.kind >= OCTAVO_SAVE_BESIDE) moving_.insert(saves ? copy.from : copy.to);
}

FakeWorker::Cell& FakeWorker::cell(int slot, int group, int position) {
  const int page_size = options_.cache.page_size;
  const PageId page = slots_[slot].pages.at({group, position / page_size});
  if (moving_.contains(page)) ADD_FAILURE() << "a span touches a page that is being copied";
  return cells_.at(page * page_size + position % page_size);
}

FakeWorker::Cell& FakeWorker::state_cell(int slot, int entry) {
  return cell(slot, static_cast<int>(options_.cache.groups.size()), entry * options_.cache.page_size);
}

uint64_t FakeWorker::compute_row(const OctavoSpan& span, std::span<const TokenId> tokens, int row, uint64_t inset) {
  const std::vector<CacheGroup>& groups = options_.cache.groups;
  const int position = slots_[span.slot].length++;
  uint64_t hash = mix(hash_visible_tokens(tokens, row), inset);
  if (const int bank = slots_[span.slot].admission.bank; bank != OCTAVO_NONE) hash = mix(hash, banks_.at(bank).front());
  if (span.is_sparse != 0) hash = mix(hash, hash_chunk(tokens));
  bool read_too_soon = false;
  for (int group = 0; group < std::ssize(groups); ++group) {
    for (int earlier = std::max(0, position - groups[group].lookback); earlier < position; ++earlier) {
      const Cell& read = cell(span.slot, group, earlier);
      read_too_soon = read_too_soon || (read.writer != span.slot && step_number_ < read.private_until);
      hash = mix(hash, read.value);
    }
  }
  EXPECT_FALSE(read_too_soon);
  const int pieces = options_.cache.state_pages;
  for (int piece = 0; position > 0 && piece < pieces; ++piece) hash = mix(hash, state_cell(span.slot, piece).value);
  for (int piece = 0; piece < pieces; ++piece) {
    state_cell(span.slot, piece) = {hash - piece};
    if (row + 1 == span.snapshot_after) state_cell(span.slot, pieces + piece) = {hash - piece};
  }
  for (int group = 0; group < std::ssize(groups); ++group) {
    cell(span.slot, group, position) = {hash + group, step_number_ + (span.token_count == 1 ? 1 : 0), span.slot};
  }
  return hash;
}

}  // namespace octavo::test
