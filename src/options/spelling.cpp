#include "options/spelling.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "base/format.h"

namespace octavo {
namespace {

struct ShortFlag {
  std::string_view brief;
  std::string_view full;
  std::string_view only_in;  // A subcommand, or empty for any.
};

// The first that fits is taken.
constexpr auto kShortFlags = std::to_array<ShortFlag>({
    {"-i", "--input-file", "run-batch"},
    {"-o", "--output-file", "run-batch"},
    {"-q", "--quick", "chat"},
    {"-tp", "--tensor-parallel-size"},
    {"-pp", "--pipeline-parallel-size"},
    {"-dp", "--data-parallel-size"},
    {"-q", "--quantization"},
    {"-cc", "--compilation-config"},
    {"-O", "--optimization-level"},
});

// Levenshtein's.
size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t best = std::min({row[i] + 1, row[i - 1] + 1, diagonal + (letter == to[i - 1] ? 0 : 1)});
      diagonal = std::exchange(row[i], best);
    }
  }
  return row.back();
}

}  // namespace

std::string standard_spelling(std::string argument, std::string_view command) {
  const size_t name_size = std::min(argument.find('='), argument.size());
  for (const auto& [brief, full, only_in] : kShortFlags) {
    if (!only_in.empty() && only_in != command) continue;
    if (argument.compare(0, name_size, brief) == 0) return argument.replace(0, name_size, full);
  }
  if (argument.size() == 3 && argument.starts_with("-O")) return format("--optimization-level={}", argument.back());
  if (argument.starts_with("--")) std::replace(argument.begin(), std::ranges::find(argument, '='), '_', '-');
  return argument;
}

std::string suggestion(std::string_view name, std::span<const Option> options) {
  // vLLM also takes a flag's first letters, and the key of a JSON flag after a dot.
  name = name.substr(0, name.find('.'));
  const Option* nearest = nullptr;
  size_t least = std::string::npos;
  for (const Option& option : options) {
    const size_t distance = edit_distance(name, option.name);
    const bool resembles = distance <= std::max<size_t>(2, name.size() / 4) || option.name.starts_with(name);
    if (resembles && distance < least) {
      nearest = &option;
      least = distance;
    }
  }
  return nearest == nullptr ? "" : format("; did you mean --{}?", nearest->name);
}

}  // namespace octavo
