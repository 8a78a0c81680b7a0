#pragma once

#include <cstdint>
#include <vector>

#include "engine/model_info.h"
#include "engine/request.h"
#include "schedule/job.h"

namespace octavo {

struct CachePolicy {
  bool shares_prefixes = true;
  bool has_host_pages = false;
  uint64_t resets = 0;  // Of the prefix cache, so far.
};

// The tokens that min_tokens holds back and that a grammar ends on, even under ignore_eos. Sorted.
std::vector<TokenId> ending_tokens(const SamplingParams& params, const ModelInfo& model);

// A job for each choice of a valid request, with ids that count from `first_id`. The first choice
// scores the prompt. A request for no tokens still draws one, which its Generation drops. If it
// `has_filters`, those see to min_tokens.
std::vector<Job> make_jobs(const Request& request, const ModelInfo& model, SequenceId first_id,
                           const CachePolicy& policy, bool has_filters);

}  // namespace octavo
