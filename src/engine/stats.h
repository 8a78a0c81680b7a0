#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace octavo {

struct SpeculationStats {
  uint64_t drafts = 0;  // Each is the guesses of one span.
  uint64_t draft_tokens = 0;
  std::vector<uint64_t> accepted_tokens;  // By their place in a draft.
};

struct EngineStats {
  int running = 0;
  int waiting = 0;
  int pages_in_use = 0;
  int pages = 0;
  uint64_t steps = 0;
  uint64_t preemptions = 0;
  uint64_t pages_saved = 0;  // To the host, and back.
  uint64_t pages_loaded = 0;
  uint64_t sparse_kept_keys = 0;
  uint64_t sparse_causal_keys = 0;
  uint64_t tiles_used = 0;  // Of images: once for each span that has some of a tile's tokens.
  uint64_t tiles_encoded = 0;
  // The names of those that some sequence uses, sorted.
  std::vector<std::string> running_adapters;
  std::vector<std::string> waiting_adapters;
  SpeculationStats speculation;
};

}  // namespace octavo
