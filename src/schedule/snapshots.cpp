#include "schedule/snapshots.h"

#include <algorithm>
#include <bit>

namespace octavo {

std::vector<int> plan_snapshots(const Sequence& sequence, Hit hit, const CacheSpec& cache) {
  if (cache.state_pages == 0) return {};
  // The last token is computed again for its logits, so a repeated prompt resumes before it.
  const int end =
      std::min(static_cast<int>(sequence.hashes().size()), (sequence.wanted() - 1) / cache.page_size) * cache.page_size;
  // So far apart, snapshots take at most half as many pages as the keys and values between them.
  const auto interval = static_cast<int64_t>(std::bit_ceil(2U * cache.state_pages)) * cache.page_size;

  std::vector<int> positions = {hit.branch, end};
  for (int64_t position = interval; position + interval / 4 < end; position += interval) {
    positions.push_back(static_cast<int>(position));
  }
  std::erase_if(positions, [&](int position) { return position <= hit.prefix || !sequence.can_cut_at(position); });
  std::ranges::sort(positions);
  positions.erase(std::ranges::unique(positions).begin(), positions.end());
  return positions;
}

}  // namespace octavo
