#pragma once

#include <span>
#include <vector>

#include "base/token.h"

namespace octavo {

// Guesses that a text goes on as it did where its last tokens were seen before.
struct Ngrams {
  int shortest = 0;
  int longest = 0;

  // `count` tokens, from the latest of the longest matches; or none.
  std::vector<TokenId> guess(std::span<const TokenId> tokens, int count) const;
};

}  // namespace octavo
