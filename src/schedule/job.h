// What goes into the scheduler, and what comes out.

#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/hash.h"
#include "step/indivisible.h"
#include "step/step.h"

namespace octavo {

// Ids grow with the time of arrival.
using SequenceId = uint64_t;

// For metrics only: no decision depends on the time.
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
};

// At a dead end no token was allowed, and the one that was drawn does not count.
enum class Ending : uint8_t { kNone, kStopToken, kLength, kDeadEnd };

// A query that draws a sequence's next token.
struct Draw {
  SequenceId id = 0;
  int row = 0;
};

// A token drawn for a sequence.
struct Progress {
  SequenceId id = 0;
  ScoredToken token;
  Ending ending = Ending::kNone;
  Instant drawn;
  // These come with the first token.
  Instant admitted;
  int cached_tokens = 0;
  std::vector<ScoredToken> prompt_logprobs;
};

}  // namespace octavo
