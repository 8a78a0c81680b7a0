#include <bit>

#include "conformance/harness/checks.h"
#include "conformance/harness/reference.h"

namespace octavo::conformance {
namespace {

// The bad numbers of one value.
class Tally {
 public:
  // Both functions take a column.
  template <typename IsGood, typename Describe>
  void add_row(size_t width, const std::string& where, const IsGood& is_good, const Describe& describe) {
    ++rows_;
    size_t bad = 0;
    std::string examples;
    for (size_t column = 0; column < width; ++column) {
      if (is_good(column)) continue;
      if (++bad <= kShownColumns) examples += format(" [{}] {};", column, describe(column));
      first_column_ = std::min(first_column_, column);
      last_column_ = std::max(last_column_, column);
    }
    if (bad == 0) return;
    bad_numbers_ += bad;
    // The first few, and then ever fewer, to show how far the fault reaches.
    ++bad_rows_;
    if (bad_rows_ <= 3 || std::has_single_bit(bad_rows_)) lines_ += format("  {}: {} bad:{}\n", where, bad, examples);
  }

  std::string report(const Program& program, int value, bool with_examples) const {
    if (bad_rows_ == 0) return "";
    return format("value {} = {}: {} bad numbers in {} of {} rows, in columns {} to {}\n{}", value,
                  program.describe(value), bad_numbers_, bad_rows_, rows_, first_column_, last_column_,
                  with_examples ? lines_ : "");
  }

 private:
  static constexpr size_t kShownColumns = 3;

  size_t rows_ = 0, bad_rows_ = 0, bad_numbers_ = 0;
  size_t first_column_ = SIZE_MAX, last_column_ = 0;
  std::string lines_;
};

std::string report(const Program& program, const std::map<int, Tally>& tallies) {
  constexpr size_t kRoomForExamples = 2000;
  std::string text;
  for (const auto& [value, tally] : tallies) text += tally.report(program, value, text.size() < kRoomForExamples);
  return text;
}

// Exact, since floats print so as to read back the same.
std::string describe(const Answer& kept, size_t top_count) {
  std::string text = format("token {} logprob {} rank {}", kept.answer.token, kept.answer.logprob, kept.answer.rank);
  for (size_t i = 0; i < top_count; ++i) text += format(" {}:{}", kept.top[i].token, kept.top[i].logprob);
  return text;
}

std::string first_answer_difference(const Sequence& a, const Sequence& b, int& compared) {
  for (const auto& [position, first] : a.answers) {
    const auto other = b.answers.find(position);
    if (other == b.answers.end()) continue;
    ++compared;
    const size_t top_count = std::min(first.top.size(), other->second.top.size());
    const std::string one = describe(first, top_count);
    const std::string two = describe(other->second, top_count);
    if (one != two) return format("the answers at position {} differ:\n  {}\n  {}\n", position, one, two);
  }
  return "";
}

}  // namespace

std::string value_faults(const Runner& runner, int stride) {
  const Program& program = runner.program();
  std::map<int, Tally> tallies;
  for (const Sequence& sequence : runner.sequences()) {
    Reference reference(program, sequence.tokens, sequence.settings.insets, sequence.adapter);
    for (const auto& [value, rows] : sequence.rows) {
      const OctavoDType dtype = program.values[value].dtype;
      for (const auto& [position, seen] : rows) {
        if (position % stride != stride - 1 && position != rows.rbegin()->first) continue;
        const Estimate expected = reference.compute(value, position);
        const std::vector<float>& got = seen.numbers;
        const auto tolerance = [&](size_t i) {
          const double error = kDeviations * std::sqrt(expected.variance[i]);
          return error == 0 ? 0 : error + roundoff(std::abs(expected.value[i]) + error, dtype);
        };
        tallies[value].add_row(
            got.size(), format("{}, position {}, token {}", seen.where, position, sequence.tokens[position]),
            [&](size_t i) { return std::abs(got[i] - expected.value[i]) <= tolerance(i); },
            [&](size_t i) {
              return format("got {}, expected {:.8g} +- {:.2g}", got[i], expected.value[i], tolerance(i));
            });
      }
    }
  }
  return tallies.empty() ? "no rows were recorded" : report(program, tallies);
}

std::string differences(const Program& program, const Sequence& a, const Sequence& b) {
  std::map<int, Tally> tallies;
  for (const auto& [value, rows] : a.rows) {
    for (const auto& [position, seen] : rows) {
      if (!b.rows.contains(value) || !b.rows.at(value).contains(position)) continue;
      const Observation& other = b.rows.at(value).at(position);
      const std::vector<float>& one = seen.numbers;
      const std::vector<float>& two = other.numbers;
      tallies[value].add_row(
          one.size(), format("position {}, {} against {}", position, seen.where, other.where),
          [&](size_t i) {
            return std::bit_cast<uint32_t>(one[i]) == std::bit_cast<uint32_t>(two[i]) && !std::isnan(one[i]);
          },
          [&](size_t i) { return format("{} against {}", one[i], two[i]); });
    }
  }
  int answers = 0;
  const std::string text = report(program, tallies) + first_answer_difference(a, b, answers);
  return tallies.empty() && answers == 0 ? "the two runs have nothing in common" : text;
}

}  // namespace octavo::conformance
