#pragma once

#include <vector>

#include "base/token.h"

namespace octavo {

struct Logprob {
  TokenId token = 0;
  float logprob = 0;

  bool operator==(const Logprob&) const = default;
};

// A token, drawn or given. The other fields are filled in if logprobs were asked for.
struct ScoredToken {
  TokenId token = 0;
  float logprob = 0;
  int rank = 0;              // 1 for the likeliest.
  std::vector<Logprob> top;  // Best first; the token itself need not be among them.

  bool operator==(const ScoredToken&) const = default;
};

}  // namespace octavo
