#include "cuda/attention/schedule.h"

#include <algorithm>
#include <limits>
#include <tuple>

namespace octavo::cuda::attention {
namespace {

constexpr int kLastTile = std::numeric_limits<int32_t>::max();
// Past this many items, further division gains nothing.
constexpr int kMostParts = 8192;
// Folding through global memory takes about as long as this many tiles.
constexpr int kFoldTiles = 2;
// A second launch takes about as long as this many.
constexpr int kLaunchTiles = 8;

// Packed rows of one span, and at most how many tiles the last of them reads.
struct Rows {
  int slot, first, count, tiles;
};

struct CostedWork {
  Work work;
  int tiles;
};

int tiles_of(int keys) { return (keys - 1) / kTileKeys + 1; }

// Cuts a span into runs of at most `limit` packed rows.
void cut(const OctavoSpan& span, int first_token, int group, int limit, std::vector<Rows>& out) {
  const int rows = span.token_count * group;
  for (int first = 0; first < rows; first += limit) {
    const int count = std::min(limit, rows - first);
    const int later_tokens = (rows - first - count) / group;
    out.push_back({span.slot, first_token * group + first, count, tiles_of(span.length_bound - later_tokens)});
  }
}

CostedWork whole(const Rows& rows) {
  return {{.slot = rows.slot, .first_row = rows.first, .row_count = rows.count, .end_tile = kLastTile, .part_count = 1},
          rows.tiles};
}

// The prefill kernel never divides a row's keys, so a few rows with a long context would keep a few blocks busy long
// after the others. Returns the most tiles that it should be given for one row: eight times a block's fair share, since
// the decode kernel reads each tile eight times as often.
int64_t longest_prefill(std::span<const OctavoSpan> spans, const ScheduleShape& shape) {
  int64_t tiles = 0;
  for (const OctavoSpan& span : spans) {
    const int rows = span.token_count * shape.group;
    if (rows > kDecodeRows) tiles += int64_t{(rows - 1) / kPrefillRows + 1} * tiles_of(span.length_bound);
  }
  return std::max<int64_t>(kLaunchTiles, 8 * tiles * shape.kv_heads / shape.prefill_blocks);
}

// Rows stay whole up to half of a block's fair share, so that what ends last is short. Each segment beyond that is an
// item of its own, while there is room for its partial results.
std::vector<CostedWork> divide_keys(const std::vector<Rows>& runs, const ScheduleShape& shape) {
  int64_t tiles = 0;
  for (const Rows& rows : runs) tiles += rows.tiles;
  const int64_t limit = tiles * shape.kv_heads / shape.decode_blocks / 2;
  int head_end = segment_end(0);
  while (segment_end(head_end) <= limit) head_end = segment_end(head_end);

  std::vector<CostedWork> items;
  int partials = 0;
  int parts = 0;
  for (const Rows& rows : runs) {
    int part_count = 1;
    for (int tile = head_end; tile < rows.tiles; tile = segment_end(tile)) ++part_count;
    const bool fits = partials + part_count * rows.count <= shape.partials && parts + part_count <= kMostParts;
    if (rows.tiles <= head_end + kFoldTiles || !fits) {
      items.push_back(whole(rows));
      continue;
    }
    for (int part = 0, first = 0, end = head_end; part < part_count; ++part, first = end, end = segment_end(end)) {
      items.push_back({{rows.slot, rows.first, rows.count, first, end, part, part_count, partials},
                       std::min(end, rows.tiles) - first});
    }
    partials += part_count * rows.count;
    parts += part_count;
  }
  return items;
}

// Among equals, items that read the same keys come together, and so find them in the L2 cache.
std::vector<Work> longest_first(std::vector<CostedWork> items) {
  std::ranges::sort(items, {}, [](const CostedWork& item) {
    return std::tuple(-item.tiles, item.work.slot, item.work.first_tile, item.work.first_row);
  });
  std::vector<Work> list(items.size());
  std::ranges::transform(items, list.begin(), &CostedWork::work);
  return list;
}

}  // namespace

Schedule make_schedule(std::span<const OctavoSpan> spans, const ScheduleShape& shape) {
  const int64_t longest = longest_prefill(spans, shape);
  std::vector<Rows> short_runs;
  std::vector<Rows> long_runs;
  int first_token = 0;
  for (const OctavoSpan& span : spans) {
    if (span.token_count * shape.group <= kDecodeRows || tiles_of(span.length_bound) > longest) {
      cut(span, first_token, shape.group, kDecodeRows, short_runs);
    } else {
      cut(span, first_token, shape.group, kPrefillRows, long_runs);
    }
    first_token += span.token_count;
  }
  std::vector<CostedWork> prefill(long_runs.size());
  std::ranges::transform(long_runs, prefill.begin(), whole);
  return {longest_first(divide_keys(short_runs, shape)), longest_first(std::move(prefill))};
}

int most_work(const OctavoLimits& limits, const ScheduleShape& shape) {
  return limits.tokens * shape.group / kDecodeRows + limits.slots + kMostParts;
}

int64_t most_partials(const OctavoLimits& limits, int group) {
  int segments = 0;
  for (int tile = 0; tile < tiles_of(limits.positions); tile = segment_end(tile)) ++segments;
  return int64_t{limits.tokens} * group * segments;
}

}  // namespace octavo::cuda::attention
