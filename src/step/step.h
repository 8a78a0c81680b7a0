// What the scheduler and a worker say to each other. octavo/backend.h defines the parts.

#pragma once

#include <octavo/backend.h>

#include <memory>
#include <vector>

#include "base/token.h"
#include "step/adapter.h"
#include "step/image.h"
#include "step/logprobs.h"

namespace octavo {

struct SamplingRules {
  OctavoSampling settings = {.top_p = 1, .repetition_penalty = 1};
  std::vector<OctavoBias> biases;
  std::vector<TokenId> suppressed;

  bool has_penalties() const {
    return settings.repetition_penalty != 1 || settings.frequency_penalty != 0 || settings.presence_penalty != 0;
  }
};

struct Admission {
  int slot = 0;
  int length = 0;
  SamplingRules sampling;
  int prompt_count = 0;
  std::vector<TokenId> history;
  int bank = OCTAVO_NONE;
};

struct BankUpdate {
  int bank = 0;
  std::shared_ptr<const Adapter> adapter;
};

// Keeps a tile's features in one of the workers' places, from this step on.
struct Encoding {
  int place = 0;
  std::shared_ptr<const Tile> tile;
};

// As OctavoInset.
struct Inset {
  int first_row = 0;
  bool is_mutual = false;
  std::vector<int> features;  // As Image's, with a place for the tile's index.
};

struct Step {
  std::vector<Admission> admissions;
  std::vector<OctavoPageUpdate> page_updates;
  std::vector<OctavoCopy> copies;
  std::vector<OctavoSpan> spans;
  std::vector<TokenId> tokens;
  std::vector<OctavoQuery> queries;
  std::vector<BankUpdate> bank_updates;
  std::vector<Encoding> encodings;
  std::vector<Inset> insets;
};

// An answer for each of the step's queries.
using StepResult = std::vector<ScoredToken>;

}  // namespace octavo
