#include "cache/page_hashes.h"

#include <array>
#include <vector>

namespace octavo {
namespace {

struct RunKey {
  Digest image;
  int first, begin, end;
};

// Of the runs that begin at these positions.
std::vector<RunKey> keys_of(std::span<const ImageRun> runs, int begin, int end) {
  std::vector<RunKey> keys;
  for (auto run = std::ranges::lower_bound(runs, begin, {}, &ImageRun::begin); run != runs.end() && run->begin < end;
       ++run) {
    keys.push_back({run->image->digest, run->first, run->begin, run->end});
  }
  return keys;
}

}  // namespace

void PageHashes::extend(std::span<const TokenId> tokens, std::span<const Indivisible> indivisible,
                        std::span<const ImageRun> images, int page_size) {
  for (auto first = static_cast<int>(digests_.size()) * page_size; first + page_size <= std::ssize(tokens);
       first += page_size) {
    // Earlier pages have covered the tokens up to the end of the span that this page begins in.
    const int begin = divided_by(first, indivisible).end;
    const int end = divided_by(first + page_size, indivisible).end;
    const auto first_span = std::ranges::lower_bound(indivisible, begin, {}, &Indivisible::begin);
    const auto last_span = std::ranges::lower_bound(indivisible, end, {}, &Indivisible::begin);
    const std::vector<RunKey> runs = keys_of(images, begin, end);
    const std::array counts = {end - begin, static_cast<int>(runs.size())};
    digests_.push_back(sha256({
        std::as_bytes(std::span(digests_.empty() ? scope_ : digests_.back())),
        std::as_bytes(std::span(counts)),
        std::as_bytes(std::span(runs)),
        std::as_bytes(tokens.subspan(begin, end - begin)),
        std::as_bytes(std::span(first_span, last_span)),
    }));
  }
}

}  // namespace octavo
