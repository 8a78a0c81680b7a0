// What goes into the scheduler, and what comes out.

#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "base/hash.h"
#include "step/indivisible.h"
#include "step/step.h"

namespace octavo {

// Ids grow with the time of arrival.
using SequenceId = uint64_t;

// The scheduler's decisions never depend on the time.
using Instant = std::chrono::steady_clock::time_point;

// A prompt to continue. The prompt, and all of max_tokens but the last, must fit in the cache.
struct Job {
  SequenceId id = 0;
  int priority = 0;  // Lower goes first.
  std::vector<TokenId> prompt;
  std::vector<Indivisible> indivisible;  // Each must fit in a step.
  std::optional<Digest> cache_scope;     // See PageHashes. Without one, nothing is shared.
  SamplingRules sampling;
  int max_tokens = 1;                // At least 1.
  std::vector<TokenId> stop_tokens;  // Sorted.
  int logprobs = OCTAVO_NONE;        // With prompt_logprobs, as OctavoQuery::top_logprobs.
  int prompt_logprobs = OCTAVO_NONE;
  std::vector<ImageRun> images;            // In order, and none in a sparse chunk.
  std::shared_ptr<const Adapter> adapter;  // The scope must cover it.
};

// The tokens that some sequences are expected to draw next.
using Guesses = std::unordered_map<SequenceId, std::vector<TokenId>>;

// At a dead end no token was allowed, and the one that was drawn does not count. An abort comes with none.
enum class Ending : uint8_t { kNone, kStopToken, kLength, kDeadEnd, kAbort };

// The queries that draw a sequence's next tokens: one at `row`, and one after each guess.
struct Draw {
  SequenceId id = 0;
  int row = 0;
  std::vector<TokenId> guesses;
};

// A token drawn for a sequence.
struct Progress {
  SequenceId id = 0;
  ScoredToken token;
  Ending ending = Ending::kNone;
  Instant drawn;
  // With the first token of a span: how many guesses that had, and how many of them held.
  int guesses = 0;
  int held = 0;
  // These come with the sequence's first token.
  Instant admitted;
  int cached_tokens = 0;
  std::vector<ScoredToken> prompt_logprobs;
};

}  // namespace octavo
