#include "cuda/sampler/sampler.h"

#include <algorithm>

namespace octavo::cuda {
namespace {

// One edit for each token, even if it is both biased and suppressed.
std::vector<LogitEdit> merge_edits(const OctavoAdmission& admission) {
  std::vector<LogitEdit> edits;
  edits.reserve(admission.bias_count + admission.suppressed_count);
  for (const auto& [token, bias] : std::span(admission.biases, admission.bias_count)) edits.push_back({token, bias});
  std::ranges::sort(edits, {}, &LogitEdit::token);
  const std::span biased(edits);
  for (const int32_t token : std::span(admission.suppressed, admission.suppressed_count)) {
    const auto found = std::ranges::lower_bound(biased, token, {}, &LogitEdit::token);
    LogitEdit& edit = found != biased.end() && found->token == token ? *found : edits.emplace_back(LogitEdit{token});
    edit.suppressed = 1;
  }
  return edits;
}

}  // namespace

std::vector<RowPlace> place_outputs(std::span<const OctavoSpan> spans) {
  std::vector<RowPlace> places;
  places.reserve(spans.size());
  for (const OctavoSpan& span : spans) {
    for (int after = span.output_count - 1; after >= 0; --after) {
      const bool guesses = after <= span.guesses;
      places.push_back({span.slot, span.length - after, guesses ? span.guesses - after : 0, guesses ? after : 0});
    }
  }
  return places;
}

uint64_t Sampler::workspace_bytes(const OctavoLimits& limits, int vocabulary) {
  const size_t row_bytes = ceil_div(vocabulary, 32) * sizeof(uint32_t) + sizeof(SampleRow) +
                           ceil_div(vocabulary, kChunkTokens) * sizeof(ChunkSummary);
  return limits.outputs * row_bytes + sizeof(uint32_t) * limits.slots * vocabulary;
}

Sampler::Sampler(const OctavoLimits& limits, int vocabulary, float* logits, const Slots::Arrays& slots)
    : settings_(limits.slots),
      mask_words_(ceil_div(vocabulary, 32)),
      masks_(allocate<uint32_t>(limits.outputs * mask_words_)),
      counts_(allocate<uint32_t>(static_cast<size_t>(limits.slots) * vocabulary)),
      rows_(allocate<SampleRow>(limits.outputs)),
      summaries_(allocate<ChunkSummary>(static_cast<size_t>(limits.outputs) * ceil_div(vocabulary, kChunkTokens))),
      memory_{.vocabulary = vocabulary,
              .top_logprobs = limits.top_logprobs,
              .logits = logits,
              .tokens = slots.tokens,
              .output_rows = slots.output_rows,
              .last_tokens = slots.last_tokens,
              .counts = counts_.get(),
              .rows = rows_.get(),
              .summaries = summaries_.get()} {}

void Sampler::admit(const Queue& queue, Staging& staging, std::span<const OctavoAdmission> admissions) {
  const std::span<History> histories = staging.take<History>(admissions.size());
  size_t penalised = 0;
  for (const OctavoAdmission& admission : admissions) {
    settings_[admission.slot] = {admission.sampling, merge_edits(admission)};
    if (!has_penalties(admission.sampling)) continue;
    histories[penalised++] = {admission.slot, admission.history_count, admission.prompt_count,
                              staging.copy(admission.history, admission.history_count).data()};
  }
  if (penalised > 0) count_histories(queue, memory_, histories.first(penalised));
}

// Masks are read often and in small pieces, so unlike the rest of a step they are copied.
void Sampler::upload_masks(const Queue& queue, Staging& staging, const OctavoQueries& queries,
                           std::span<SampleRow> rows) const {
  const std::span masks(queries.masks, queries.count);
  const std::span<uint32_t> words =
      staging.take<uint32_t>((masks.size() - std::ranges::count(masks, nullptr)) * mask_words_);
  for (size_t row = 0, offset = 0; row < masks.size(); ++row) {
    if (masks[row] == nullptr) continue;
    std::copy_n(masks[row], mask_words_, &words[offset]);
    rows[row].mask = masks_.get() + offset;
    offset += mask_words_;
  }
  check(cudaMemcpyAsync(masks_.get(), words.data(), words.size_bytes(), cudaMemcpyHostToDevice, queue.stream),
        "copy masks");
}

void Sampler::sample(const Queue& queue, Staging& staging, const OctavoQueries& asked, std::span<const RowPlace> places,
                     OctavoAnswer* answers, OctavoLogprob* top) const {
  const std::span queries(asked.rows, asked.count);
  const std::span<SampleRow> rows = staging.take<SampleRow>(queries.size());
  bool any_draws = false, any_guesses = false, any_logprobs = false;
  for (size_t i = 0; i < queries.size(); ++i) {
    const Settings& settings = settings_[places[i].slot];
    const bool draws = queries[i].token == OCTAVO_NONE;
    const std::span<LogitEdit> edits = staging.copy(settings.edits.data(), draws ? settings.edits.size() : 0);
    rows[i] = {places[i], settings.sampling, queries[i], OCTAVO_NONE, static_cast<int32_t>(edits.size()), edits.data()};
    answers[i] = {.token = queries[i].token};
    any_draws |= draws;
    any_guesses |= places[i].guesses_after > 0;
    any_logprobs |= queries[i].top_logprobs != OCTAVO_NONE;
  }
  if (asked.masks != nullptr) upload_masks(queue, staging, asked, rows);
  const int row_count = static_cast<int>(rows.size());
  if (any_draws || any_logprobs) load_rows(queue, memory_, rows);
  if (any_draws) draw_tokens(queue, memory_, row_count, answers);
  if (any_guesses) settle_guesses(queue, memory_, row_count);
  if (any_logprobs) take_logprobs(queue, memory_, row_count, answers, top);
}

}  // namespace octavo::cuda
