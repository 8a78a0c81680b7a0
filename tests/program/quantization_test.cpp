// What the files of real tools cannot reach. tests/python/test_quantization.py has the layouts.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "program/column_plan.h"
#include "program/e4m3.h"
#include "program/quantizer.h"
#include "program/weight.h"

namespace octavo {
namespace {

TEST(E4m3, RoundsToTheNearestWithTiesToEven) {
  for (uint8_t code = 0; code < 0x7E; ++code) {
    const float value = from_e4m3(code), tie = (value + from_e4m3(code + 1)) / 2;
    ASSERT_EQ(to_e4m3(value), code);
    ASSERT_EQ(to_e4m3(-value), code | 0x80);
    ASSERT_EQ(to_e4m3(std::nextafter(tie, 0.0F)), code);
    ASSERT_EQ(to_e4m3(tie), code + code % 2);
    ASSERT_EQ(to_e4m3(std::nextafter(tie, 500.0F)), code + 1);
  }
  for (const float large : {448.0F, 470.0F, INFINITY, NAN}) EXPECT_EQ(from_e4m3(to_e4m3(large)), 448);
}

TEST(ColumnPlan, KeepsEachColumnOnceAndUnderItsOwnScale) {
  for (const int group : {0, 1, 16, 20, 32, 48, 96, 128, 1024}) {
    for (const Interval kept : {Interval{0, 576}, {0, 40}, {96, 96}, {128, 256}, {7, 300}, {1000, 64}}) {
      const ColumnPlan plan = plan_columns(kept, group);
      ASSERT_TRUE(plan.columns() % 32 == 0 && plan.group % 32 == 0 && plan.group <= 128 && plan.group != 96);
      std::vector<int> seen(kept.size);
      for (int column = 0; column < plan.columns(); ++column) {
        const int source = plan.order.empty() ? column : plan.order[column];
        if (source < 0) continue;
        ++seen[source];
        ASSERT_EQ(plan.stored_groups.at(plan.group == 0 ? 0 : column / plan.group),
                  group == 0 ? 0 : (kept.first + source) / group);
      }
      EXPECT_EQ(std::ranges::count(seen, 1), kept.size);
      if (group % 32 == 0 && kept.first % 32 == 0 && kept.size % 32 == 0) {
        EXPECT_TRUE(plan.order.empty()) << "a gather that is not needed, for groups of " << group;
      }
    }
  }
}

TEST(ColumnPlan, SortsShuffledGroupsWithoutPadding) {
  std::vector<int> groups(576);
  for (int column = 0; column < 576; ++column) groups[column * 7 % 576] = column / 128;
  const ColumnPlan plan = plan_columns({0, 576}, groups);
  EXPECT_EQ(plan.group, 128);
  ASSERT_EQ(plan.columns(), 576);
  for (int column = 0; column < 576; ++column) ASSERT_EQ(groups[plan.order[column]], column / 128);
}

// The sum of squared errors of one group with a zero.
double quantization_error(const std::vector<float>& group, OctavoPacking packing) {
  const OctavoFormat format = {packing, 0, 1};
  const OctavoRowLayout layout = octavo_row_layout(format, OCTAVO_F32, static_cast<int>(group.size()));
  std::vector<uint8_t> row(layout.bytes);
  quantize_row(group, format, DType::kF32, reinterpret_cast<std::byte*>(row.data()));
  float scale = 0;
  std::memcpy(&scale, &row[layout.scales_at], sizeof scale);
  double error = 0;
  for (size_t i = 0; i < group.size(); ++i) {
    const int number = packing == OCTAVO_INT4 ? row[i / 2] >> i % 2 * 4 & 15 : row[i];
    error += std::pow((number - row[layout.zeros_at]) * double{scale} - group[i], 2);
  }
  return error;
}

TEST(Quantizer, BeatsTheGridThatJustSpansAGroup) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal(0, 0.02F);
  for (const auto& [packing, steps] : {std::pair{OCTAVO_INT4, 15}, {OCTAVO_INT8, 255}}) {
    double searched = 0, spanning = 0;
    for (int trial = 0; trial < 500; ++trial) {
      std::vector<float> group(32);
      std::ranges::generate(group, [&] { return normal(random); });
      searched += quantization_error(group, packing);
      const double scale = (std::ranges::max(group) - std::ranges::min(group)) / static_cast<double>(steps);
      for (const float value : group) spanning += std::pow(std::remainder(value, scale), 2);
    }
    EXPECT_LT(searched, 0.95 * spanning);
    for (const float value : {0.0F, 1e-44F, 3.0F, -3.0F}) {
      EXPECT_LT(quantization_error(std::vector(32, value), packing), 1e-9) << "for a group that is all " << value;
    }
  }
}

TEST(Weight, MadeUpPackedRowsAreCentredAndOfTheUsualSize) {
  for (const OctavoFormat format : {OctavoFormat{OCTAVO_INT4, 128, 1}, {OCTAVO_INT8, 32}, {OCTAVO_FP8}}) {
    const RandomRows rows = {RandomRows::make_pool(DType::kF32, format.packing)};
    const std::vector<float> all = Weight{"", DType::kF32, 4000, {{10, rows}}, format}.elements();
    EXPECT_NEAR(std::accumulate(all.begin(), all.end(), 0.0) / 40000, 0, 0.001);
    EXPECT_NEAR(std::sqrt(std::inner_product(all.begin(), all.end(), all.begin(), 0.0) / 40000), 0.02, 0.001);
  }
}

}  // namespace
}  // namespace octavo
