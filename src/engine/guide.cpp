#include "engine/guide.h"

#include <algorithm>
#include <utility>

#include "base/log.h"

namespace octavo {

// NOLINTNEXTLINE(bugprone-exception-escape): only for want of a few kilobytes.
void Guide::prepare_masks(std::span<const TokenId> guesses) noexcept {
  masks_.assign((guesses.size() + 1) * mask_words(vocab_size_), 0);
  try {
    for (const FilterMaker& make : std::exchange(makers_, {})) filters_.push_back(make());
    for (const TokenId token : std::exchange(accepted_, {})) advance(token);
    if (has_failed_) return;
    fill_mask(0);
    size_t followed = 0;
    for (; followed < guesses.size() && allows(followed, guesses[followed]); fill_mask(++followed)) {
      advance(guesses[followed]);
    }
    for (const auto& filter : filters_) filter->take_back(static_cast<int>(followed));
  } catch (const std::exception& error) {
    log_warning("A choice is cut short, because its next tokens could not be worked out: {}", error.what());
    has_failed_ = true;
    filters_.clear();
  }
}

void Guide::fill_mask(size_t draw) {
  std::vector<uint32_t> mask(mask_words(vocab_size_), ~0U);
  if (vocab_size_ % 32 != 0) mask.back() = mask_bit(vocab_size_) - 1;
  for (const auto& filter : filters_) filter->restrict(mask);
  std::ranges::copy(mask, &masks_[draw * mask.size()]);
}

void Guide::advance(TokenId token) {
  for (const auto& filter : filters_) filter->accept(token);
}

bool Guide::accept(TokenId token) {
  accepted_.push_back(token);
  return allows(accepted_.size() - 1, token);
}

}  // namespace octavo
