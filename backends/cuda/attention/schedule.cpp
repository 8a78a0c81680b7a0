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
constexpr int kMostGuessRuns = 4;

// Packed rows of one span, and the tiles that they read.
struct Rows {
  int slot, first, count;
  int first_tile, end_tile;

  int tiles() const { return end_tile - first_tile; }
};

struct CostedWork {
  Work work;
  int tiles;
};

int tile_of(int key, const ScheduleShape& shape) { return key / tile_keys(shape.width); }

int segment_end(int tile, const ScheduleShape& shape) {
  return attention::segment_end(tile, shape.width, shape.window);
}

// How many tiles the span's last token reads.
int tiles_of(const OctavoSpan& span, const ScheduleShape& shape) {
  const int last = span.length - 1;
  return tile_of(last, shape) + 1 - tile_of(first_visible(last, shape.window), shape);
}

// A step that checks guesses is as short as one that decodes, and cannot wait for a few blocks to read all the keys.
bool has_few_rows(const OctavoSpan& span, const ScheduleShape& shape) {
  return span.token_count * shape.group <= (span.guesses > 0 ? kMostGuessRuns : 1) * kDecodeRows;
}

bool is_skipped(const OctavoSpan& span, const ScheduleShape& shape) {
  return shape.skips_sparse && span.is_sparse != 0;
}

// How many of the step's tokens after this one it sees.
int count_later_seen(std::span<const OctavoInset> insets, int token) {
  const auto end_of = [](const OctavoInset& inset) { return inset.first_row + inset.row_count; };
  const auto inset = std::ranges::upper_bound(insets, token, {}, end_of);
  return inset != insets.end() && inset->first_row <= token && inset->is_mutual != 0 ? end_of(*inset) - 1 - token : 0;
}

// Cuts a span into runs of at most `limit` packed rows.
void cut(const OctavoSpan& span, int first_token, std::span<const OctavoInset> insets, const ScheduleShape& shape,
         int limit, std::vector<Rows>& out) {
  const int rows = span.token_count * shape.group;
  const auto position = [&](int row) { return span.length - span.token_count + row / shape.group; };
  for (int first = 0; first < rows; first += limit) {
    const int count = std::min(limit, rows - first), last = first + count - 1;
    const int last_seen = position(last) + count_later_seen(insets, first_token + last / shape.group);
    out.push_back({.slot = span.slot,
                   .first = first_token * shape.group + first,
                   .count = count,
                   .first_tile = tile_of(first_visible(position(first), shape.window), shape),
                   .end_tile = tile_of(last_seen, shape) + 1});
  }
}

CostedWork whole(const Rows& rows) {
  return {{.slot = rows.slot, .first_row = rows.first, .row_count = rows.count, .end_tile = kLastTile, .part_count = 1},
          rows.tiles()};
}

// The prefill kernel never divides a row's keys, so a few rows with a long context would keep a few blocks busy long
// after the others. Returns the most tiles that it should be given for one row: eight times a block's fair share, since
// the decode kernel reads each tile eight times as often.
int64_t longest_prefill(std::span<const OctavoSpan> spans, const ScheduleShape& shape) {
  int64_t tiles = 0;
  for (const OctavoSpan& span : spans) {
    const int rows = span.token_count * shape.group;
    if (!has_few_rows(span, shape) && !is_skipped(span, shape))
      tiles += int64_t{(rows - 1) / kPrefillRows + 1} * tiles_of(span, shape);
  }
  return std::max<int64_t>(kLaunchTiles, 8 * tiles * shape.kv_heads / shape.prefill_blocks);
}

// Where the rows' first part ends: it takes one segment, and as many more as keep it within `limit` tiles.
int end_of_head(const Rows& rows, int64_t limit, const ScheduleShape& shape) {
  if (rows.tiles() <= limit) return rows.end_tile;
  int end = segment_end(rows.first_tile, shape);
  while (segment_end(end, shape) - rows.first_tile <= limit) end = segment_end(end, shape);
  return end;
}

// Rows stay whole up to half of a block's fair share, so that what ends last is short. Each segment beyond that is an
// item of its own, while there is room for its partial results.
std::vector<CostedWork> divide_keys(const std::vector<Rows>& runs, const ScheduleShape& shape) {
  int64_t tiles = 0;
  for (const Rows& rows : runs) tiles += rows.tiles();
  const int64_t limit = tiles * shape.kv_heads / shape.decode_blocks / 2;

  std::vector<CostedWork> items;
  int partials = 0;
  int parts = 0;
  for (const Rows& rows : runs) {
    const int head_end = end_of_head(rows, limit, shape);
    const auto cost = [&](int first, int end) {
      return std::min(end, rows.end_tile) - std::max(first, rows.first_tile);
    };
    int part_count = 1;
    int longest = cost(0, head_end);
    for (int tile = head_end; tile < rows.end_tile; tile = segment_end(tile, shape), ++part_count) {
      longest = std::max(longest, cost(tile, segment_end(tile, shape)));
    }
    const bool fits = partials + part_count * rows.count <= shape.partials && parts + part_count <= kMostParts;
    if (rows.tiles() <= longest + kFoldTiles || !fits) {
      items.push_back(whole(rows));
      continue;
    }
    for (int part = 0, first = 0, end = head_end; part < part_count;
         ++part, first = end, end = segment_end(end, shape)) {
      items.push_back({{rows.slot, rows.first, rows.count, first, end, part, part_count, partials}, cost(first, end)});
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

Schedule make_schedule(std::span<const OctavoSpan> spans, std::span<const OctavoInset> insets,
                       const ScheduleShape& shape) {
  const int64_t longest = longest_prefill(spans, shape);
  std::vector<Rows> short_runs;
  std::vector<Rows> long_runs;
  int first_token = 0;
  for (const OctavoSpan& span : spans) {
    const bool is_short = has_few_rows(span, shape) || tiles_of(span, shape) > longest;
    if (!is_skipped(span, shape))
      cut(span, first_token, insets, shape, is_short ? kDecodeRows : kPrefillRows, is_short ? short_runs : long_runs);
    first_token += span.token_count;
  }
  std::vector<CostedWork> prefill(long_runs.size());
  std::ranges::transform(long_runs, prefill.begin(), whole);
  return {longest_first(divide_keys(short_runs, shape)), longest_first(std::move(prefill))};
}

int most_work(const OctavoLimits& limits, const ScheduleShape& shape) {
  return limits.tokens * shape.group / kDecodeRows + limits.slots + kMostParts;
}

int64_t most_partials(const OctavoLimits& limits, const ScheduleShape& shape) {
  const int last_tile = tile_of(std::min(limits.positions, shape.window) - 1, shape);
  int segments = shape.window < limits.positions ? 2 : 0;  // Sliding windows straddle boundaries.
  for (int tile = 0; tile <= last_tile; tile = segment_end(tile, shape)) ++segments;
  return int64_t{limits.tokens} * shape.group * segments;
}

}  // namespace octavo::cuda::attention
