// What the sampler's kernels are told.

#pragma once

#include <octavo/backend.h>

#include <span>

#include "cuda/support/queue.h"

namespace octavo::cuda {

// A change to one logit. It is made in place, and undone after the draw.
struct LogitEdit {
  int32_t token;
  float bias;
  int32_t suppressed;
  float saved;
};

// An output row's place in its sequence, and among the rows of its span that draw.
struct RowPlace {
  int32_t slot;
  int32_t position;                       // Of the token that it would draw.
  int32_t guesses_before, guesses_after;  // The former counts its own token.
};

struct SampleRow : RowPlace {
  OctavoSampling sampling;
  OctavoQuery query;
  int32_t guess;  // Its own token, which the device fills in.
  int32_t edit_count;
  LogitEdit* edits;      // Pinned.
  const uint32_t* mask;  // On the device, or null.
};

// What one warp found among kChunkTokens neighbouring tokens. See logits.cuh for keys and masses.
struct ChunkSummary {
  uint64_t top;     // The largest key.
  uint64_t winner;  // The key of the token with the best score: its scaled logit plus its noise.
  float score;      // The winner's. This and the mass are measured from `top`.
  float mass;
};

inline constexpr int kChunkTokens = 512;
// A block keeps a row's summaries in shared memory.
inline constexpr int kMaxVocabulary = 1 << 20;

// The memory that the kernels use. `counts` has an entry for each slot and token: the top bit says that the token is in
// the prompt, and the others how often it was drawn.
struct SamplerMemory {
  int vocabulary;
  int top_logprobs;
  float* logits;
  const int32_t* tokens;       // Of each token row.
  const int32_t* output_rows;  // The token row of each output row.
  int32_t* last_tokens;
  uint32_t* counts;
  SampleRow* rows;
  ChunkSummary* summaries;

  constexpr int chunks() const { return ceil_div(vocabulary, kChunkTokens); }
};

constexpr bool has_penalties(const OctavoSampling& sampling) {
  return sampling.repetition_penalty != 1 || sampling.frequency_penalty != 0 || sampling.presence_penalty != 0;
}

struct History {
  int32_t slot;
  int32_t count;
  int32_t prompt_count;
  const int32_t* tokens;  // Pinned.
};

// Spans and answers below are pinned. `load_rows` comes before those after it.
void count_histories(const Queue& queue, const SamplerMemory& memory, std::span<const History> histories);
void load_rows(const Queue& queue, const SamplerMemory& memory, std::span<const SampleRow> rows);
void draw_tokens(const Queue& queue, const SamplerMemory& memory, int row_count, OctavoAnswer* answers);
// Records the draws of spans with guesses, as far as those held. `draw_tokens` records the others'.
void settle_guesses(const Queue& queue, const SamplerMemory& memory, int row_count);
void take_logprobs(const Queue& queue, const SamplerMemory& memory, int row_count, OctavoAnswer* answers,
                   OctavoLogprob* top);

}  // namespace octavo::cuda
