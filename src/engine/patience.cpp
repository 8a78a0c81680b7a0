#include "engine/patience.h"

#include <algorithm>

#include "schedule/budget.h"

namespace octavo {
namespace {

// Bytes of weights times tokens, in a second: far below what one old core does, or one old GPU.
constexpr double kSlowestHost = 2e9, kSlowestDevice = 10e12;

}  // namespace

Patience::Patience(int timeout, const std::vector<Survey>& ranks)
    : timeout_(timeout),
      attention_parity_(std::ranges::min(ranks, {}, &Survey::attention_parity).attention_parity),
      tile_work_(static_cast<double>(ranks.front().limits.tokens) / std::max(ranks.front().tiles.tiles_per_step, 1)) {
  for (const Survey& rank : ranks) {
    seconds_per_work_ +=
        static_cast<double>(rank.footprint.weight_bytes) / (rank.device.is_host != 0 ? kSlowestHost : kSlowestDevice);
  }
}

double Patience::work_of(const Step& step) const {
  const Budget budget = {.attention_parity = attention_parity_};
  double work = tile_work_ * static_cast<double>(step.encodings.size());
  for (const OctavoSpan& span : step.spans) work += budget.work_of(span.length - span.token_count, span.length);
  return work;
}

}  // namespace octavo
