#include "cache/page_hashes.h"

#include <array>

namespace octavo {

void PageHashes::extend(std::span<const TokenId> tokens, std::span<const Indivisible> indivisible, int page_size) {
  for (auto first = static_cast<int>(digests_.size()) * page_size; first + page_size <= std::ssize(tokens);
       first += page_size) {
    // Earlier pages have covered the tokens up to the end of the span that this page begins in.
    const int begin = divided_by(first, indivisible).end;
    const int end = divided_by(first + page_size, indivisible).end;
    const auto first_span = std::ranges::lower_bound(indivisible, begin, {}, &Indivisible::begin);
    const auto last_span = std::ranges::lower_bound(indivisible, end, {}, &Indivisible::begin);
    const std::array count = {end - begin};
    digests_.push_back(sha256({
        std::as_bytes(std::span(digests_.empty() ? scope_ : digests_.back())),
        std::as_bytes(std::span(count)),
        std::as_bytes(tokens.subspan(begin, end - begin)),
        std::as_bytes(std::span(first_span, last_span)),
    }));
  }
}

}  // namespace octavo
