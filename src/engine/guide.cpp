#include "engine/guide.h"

#include <algorithm>
#include <utility>

#include "base/log.h"

namespace octavo {

// NOLINTNEXTLINE(bugprone-exception-escape): only for want of a few kilobytes.
void Guide::prepare_mask() noexcept {
  mask_.assign(mask_words(vocab_size_), ~0U);
  if (vocab_size_ % 32 != 0) mask_.back() = mask_bit(vocab_size_) - 1;
  try {
    for (const FilterMaker& make : std::exchange(makers_, {})) filters_.push_back(make());
    for (const auto& filter : filters_) {
      if (accepted_) filter->accept(*accepted_);
      filter->restrict(mask_);
    }
  } catch (const std::exception& error) {
    log_warning("A choice is cut short, because its next tokens could not be worked out: {}", error.what());
    std::ranges::fill(mask_, 0);
  }
  accepted_.reset();
}

bool Guide::accept(TokenId token) {
  accepted_ = token;
  return (mask_[token / 32] & mask_bit(token)) != 0;
}

}  // namespace octavo
