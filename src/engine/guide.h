#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/filters.h"

namespace octavo {

// Leads one choice through its filters: masks before each step's draws, and then the tokens that were drawn.
// It costs nothing until its first mask.
class Guide {
 public:
  Guide(std::vector<FilterMaker> makers, int vocab_size) : makers_(std::move(makers)), vocab_size_(vocab_size) {}

  // The slow part, for any thread: a mask for the next draw, and one for that after each guess. They are empty from
  // where a guess is forbidden or a filter fails.
  void prepare_masks(std::span<const TokenId> guesses) noexcept;
  const uint32_t* mask(size_t draw) const { return &masks_[draw * mask_words(vocab_size_)]; }

  // Whether it has given up, on an error or because its masks would hold up the other sequences.
  bool has_failed() const { return has_failed_; }
  // False if its mask forbade the token, as when that was empty: the choice can go no further.
  bool accept(TokenId token);

 private:
  bool allows(size_t draw, TokenId token) const { return (mask(draw)[token / 32] & mask_bit(token)) != 0; }
  void fill_mask(size_t draw);
  void advance(TokenId token);
  void charge(size_t masks, double seconds);

  std::vector<FilterMaker> makers_;
  int vocab_size_;
  std::vector<std::unique_ptr<TokenFilter>> filters_;
  bool has_failed_ = false;
  double debt_ = 0;  // Seconds beyond what its masks are allowed.
  std::vector<uint32_t> masks_;
  std::vector<TokenId> accepted_;  // The filters hear of them with the next masks.
};

}  // namespace octavo
