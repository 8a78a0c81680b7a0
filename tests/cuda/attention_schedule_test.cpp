// How attention divides its work, which needs no GPU to check.

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>
#include <utility>
#include <vector>

#include "cuda/attention/schedule.h"

namespace octavo::cuda::attention {
namespace {

constexpr OctavoLimits kLimits = {.slots = 1024, .tokens = 8192, .positions = 300'000};
constexpr ScheduleShape kLlama = {.group = 4,
                                  .kv_heads = 8,
                                  .width = 128,
                                  .window = kNoWindow,
                                  .decode_blocks = 264,
                                  .prefill_blocks = 132,
                                  .partials = 15'000};

Schedule schedule_of(int spans, int tokens, int length, int window = kNoWindow) {
  std::vector<OctavoSpan> all(spans);
  for (int slot = 0; slot < spans; ++slot) all[slot] = {slot, tokens, 1, length};
  ScheduleShape shape = kLlama;
  shape.window = window;
  return make_schedule(all, {}, shape);
}

std::vector<OctavoSpan> random_spans(std::mt19937& random) {
  const auto up_to = [&](int most) { return std::uniform_int_distribution(1, most)(random); };
  const auto any_scale = [&](int most) { return up_to(std::max(1, most >> (up_to(12) - 1))); };
  std::vector<OctavoSpan> spans;
  const int count = any_scale(kLimits.slots);
  for (int slot = 0, left = kLimits.tokens; slot < count && left > 0; ++slot) {
    const int tokens = up_to(4) == 1 ? any_scale(left) : 1;
    spans.push_back({slot, tokens, 1, tokens + any_scale(kLimits.positions - tokens) - 1});
    left -= tokens;
  }
  return spans;
}

// The parts of one run of rows must tile its keys from the left, each after the first with exactly one segment.
void expect_foldable(std::vector<Work> parts, int keys, const ScheduleShape& shape) {
  const auto end_of = [&](int tile) { return segment_end(tile, shape.width, shape.window); };
  std::ranges::sort(parts, {}, &Work::part);
  int tile = 0;
  for (int part = 0; part < std::ssize(parts); ++part) {
    Work expected = parts[0];
    expected.part = part;
    expected.part_count = static_cast<int>(parts.size());
    expected.first_tile = tile;
    if (part > 0) expected.end_tile = end_of(tile);
    EXPECT_EQ(parts[part], expected);
    tile = expected.end_tile;
  }
  EXPECT_GE(int64_t{tile} * tile_keys(shape.width), keys);
  if (parts.size() == 1) return;
  int boundary = 0;
  while (boundary < parts[0].end_tile) boundary = end_of(boundary);
  EXPECT_EQ(boundary, parts[0].end_tile);
}

void expect_complete(const std::vector<OctavoSpan>& spans, const ScheduleShape& shape) {
  const Schedule schedule = make_schedule(spans, {}, shape);
  std::map<int, std::vector<Work>> runs;  // By first row.
  for (const auto& [list, most_rows] : {std::pair{&schedule.decode, kDecodeRows}, {&schedule.prefill, kPrefillRows}}) {
    EXPECT_LE(list->size(), most_work(kLimits, shape));
    for (const Work& work : *list) {
      EXPECT_LE(work.row_count, most_rows);
      EXPECT_TRUE(list == &schedule.decode || work.part_count == 1);
      runs[work.first_row].push_back(work);
    }
  }
  int row = 0;
  int free_partial = 0;
  for (const OctavoSpan& span : spans) {
    for (const int end = row + span.token_count * shape.group; row < end;) {
      ASSERT_TRUE(runs.contains(row));
      const std::vector<Work> parts = runs.extract(row).mapped();
      const Work& work = parts[0];
      ASSERT_GT(work.row_count, 0);
      row += work.row_count;
      ASSERT_LE(row, end);
      EXPECT_EQ(work.slot, span.slot);
      expect_foldable(parts, span.length - (end - row) / shape.group, shape);
      if (work.part_count == 1) continue;
      EXPECT_GE(work.first_partial, free_partial);
      free_partial = work.first_partial + work.part_count * work.row_count;
    }
  }
  EXPECT_TRUE(runs.empty());
  EXPECT_LE(free_partial, shape.partials);
}

TEST(AttentionSchedule, CoversEveryRowAndKeyOnceWithinItsWorkspace) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (const int group : {1, 3, 4, 7, 16, 20}) {
    for (const int partials : {0, 100, 15'000}) {
      ScheduleShape shape = kLlama;
      shape.group = group;
      shape.partials = partials;
      for (const int window : {1, 128, 1000, 5000, 20'000, kNoWindow}) {
        shape.window = window;
        for (const int width : {64, 128, 256}) {
          shape.width = width;
          expect_complete(random_spans(random), shape);
        }
      }
    }
  }
}

TEST(AttentionSchedule, DividesKeysOnlyWhereBlocksWouldBeIdle) {
  EXPECT_EQ(schedule_of(1, 1, 300).decode.size(), 1);
  EXPECT_EQ(schedule_of(1, 1, 32'768).decode.size(), 8 + 12 + 8);
  EXPECT_EQ(schedule_of(256, 1, 32'768).decode.size(), 256);
}

TEST(AttentionSchedule, FollowsTheWindowAndNotTheLength) {
  for (const int length : {8192, 65'536, 262'144}) {
    EXPECT_EQ(schedule_of(1, 1, length, 4096).decode.size(), 8);
    EXPECT_EQ(schedule_of(1, 1, length + 1, 4096).decode.size(), 9);
    EXPECT_EQ(schedule_of(1, 1, length + 1, 128).decode.size(), 1);
    EXPECT_TRUE(schedule_of(1, 32, length, 128).decode.empty());
  }
}

TEST(AttentionSchedule, GivesFewRowsWithALongContextToTheDecodeKernel) {
  EXPECT_TRUE(schedule_of(1, 32, 100'000).prefill.empty());
  EXPECT_TRUE(schedule_of(1, 32, 32).decode.empty());
  EXPECT_TRUE(schedule_of(1, 1000, 100'000).decode.empty());
}

TEST(AttentionSchedule, GivesGuessesToTheDecodeKernel) {
  const OctavoSpan span = {.token_count = 5, .output_count = 5, .length = 300, .guesses = 4};
  EXPECT_EQ(make_schedule({&span, 1}, {}, kLlama).decode.size(), 2);
}

TEST(AttentionSchedule, ReachesToTheEndOfAMutualInset) {
  const OctavoSpan span = {.token_count = 4, .length = 8194};
  const auto parts = [&](OctavoInset inset) {
    ScheduleShape shape = kLlama;
    shape.group = kDecodeRows;
    return std::ranges::count(make_schedule({&span, 1}, {&inset, 1}, shape).decode, 0, &Work::first_row);
  };
  EXPECT_EQ(parts({.row_count = 4, .is_mutual = 0}), 12);
  EXPECT_EQ(parts({.row_count = 2, .is_mutual = 1}), 12);
  EXPECT_EQ(parts({.row_count = 4, .is_mutual = 1}), 13);
}

// Kernels enter a segment wherever a window begins, and must all agree on its end.
TEST(AttentionLayout, EndsASegmentInOnePlaceFromAnyOfItsTiles) {
  for (const int width : {128, 256}) {
    for (const auto& [window, most_keys] : {std::pair{1, 512}, {4096, 512}, {4097, 1024}, {kNoWindow, 4096}}) {
      int longest = 0;
      for (int first = 0, end = 0; first * tile_keys(width) < 100'000; first = end) {
        end = segment_end(first, width, window);
        for (int tile = first; tile < end; ++tile) ASSERT_EQ(segment_end(tile, width, window), end);
        longest = std::max(longest, (end - first) * tile_keys(width));
      }
      EXPECT_EQ(longest, most_keys);
    }
  }
}

TEST(AttentionLayout, GivesEachPairOfATileAPlaceOfItsOwn) {
  for (const int width : {64, 128, 256}) {
    std::vector<int> uses(tile_bytes(width) / 4);
    for (int key = 0; key < tile_keys(width); ++key) {
      for (int pair = 0; pair < width / 2; ++pair) {
        const unsigned offset = pair_offset(width, key, pair);
        ASSERT_EQ(offset / block_bytes(width), key / kBlockKeys);
        ++uses[offset / 4];
      }
    }
    EXPECT_EQ(std::ranges::count(uses, 1), uses.size());
  }
}

// Kernels widen FP8 chunks without knowing which elements they hold.
TEST(AttentionLayout, PutsEachFp8PairWhereItWidensIntoItsPlace) {
  for (const int width : {64, 128, 256}) {
    std::vector<int> widened(tile_bytes(width, true) / 2, -1);
    for (int key = 0; key < tile_keys(width); ++key) {
      for (int chunk = 0; chunk < width / 8; ++chunk) {
        for (int word = 0; word < 4; ++word) {
          const unsigned offset = narrow_chunk_offset(width, key, chunk / 2) + 4 * word + 2 * (chunk % 2);
          ASSERT_EQ(offset / (8 * width), key / 8);
          widened[offset / 2] = static_cast<int>(chunk_offset(width, key, chunk)) + 4 * word;
        }
      }
    }
    for (int key = 0; key < tile_keys(width); ++key) {
      for (int pair = 0; pair < width / 2; ++pair) {
        ASSERT_EQ(widened[narrow_pair_offset(width, key, pair) / 2], pair_offset(width, key, pair));
      }
    }
  }
}

}  // namespace
}  // namespace octavo::cuda::attention
