#pragma once

#include <cstdint>
#include <span>

#include "base/token.h"

namespace octavo {

// A set of tokens: token t is bit t % 32 of word t / 32.
using TokenMask = std::span<uint32_t>;

constexpr size_t mask_words(int vocab_size) { return (static_cast<size_t>(vocab_size) + 31) / 32; }
constexpr uint32_t mask_bit(TokenId token) { return 1U << token % 32; }

// Follows one choice's output, and says which tokens may come next. One thread at a time uses it.
class TokenFilter {
 public:
  virtual ~TokenFilter() = default;

  // Clears the bits of the tokens that may not come next.
  virtual void restrict(TokenMask mask) = 0;
  // Moves past a token that `restrict` allowed.
  virtual void accept(TokenId token) = 0;
  // Moves back before the last tokens that it accepted.
  virtual void take_back(int count) = 0;
};

}  // namespace octavo
