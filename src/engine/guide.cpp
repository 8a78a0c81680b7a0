#include "engine/guide.h"

#include <algorithm>
#include <ctime>
#include <utility>

#include "base/error.h"
#include "base/log.h"

namespace octavo {
namespace {

constexpr double kSecondsPerMask = 0.02, kMostDebt = 2;

// The time that it has run, which other load does not lengthen.
double thread_seconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): only for want of a few kilobytes.
void Guide::prepare_masks(std::span<const TokenId> guesses) noexcept {
  masks_.assign((guesses.size() + 1) * mask_words(vocab_size_), 0);
  const double start = thread_seconds();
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
    charge(followed + 1, thread_seconds() - start);
  } catch (const std::exception& error) {
    log_warning("A choice is aborted, because its next tokens could not be worked out: {}", error.what());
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

void Guide::charge(size_t masks, double seconds) {
  debt_ = std::max(debt_ + seconds - kSecondsPerMask * static_cast<double>(masks), 0.0);
  if (debt_ > kMostDebt) throw Error("its grammar takes over {} ms a token", 1000 * kSecondsPerMask);
}

void Guide::advance(TokenId token) {
  for (const auto& filter : filters_) filter->accept(token);
}

bool Guide::accept(TokenId token) {
  accepted_.push_back(token);
  return allows(accepted_.size() - 1, token);
}

}  // namespace octavo
