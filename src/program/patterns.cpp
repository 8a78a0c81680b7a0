#include "program/patterns.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>
#include <map>
#include <string_view>

#include "base/error.h"
#include "base/join.h"
#include "base/json.h"

namespace octavo {
namespace {

// Indexed by OctavoPatternKind.
constexpr std::array<std::string_view, 3> kNames = {"stream_llm", "vertical_and_slash", "block_sparse"};

using Heads = std::map<int, OctavoPattern>;

int parse_head(const std::string& key) {
  int head = -1;
  const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), head);
  if (error != std::errc() || end != key.data() + key.size() || head < 0 || key != std::to_string(head)) {
    throw Error("{} is not the number of a head", excerpt(key));
  }
  return head;
}

int parse_count(const Json& number, int least) {
  if (!number.is_number_integer() || number < least) {
    throw Error("{} is not a whole number of {} or more", excerpt(number), least);
  }
  return static_cast<int>(std::min<uint64_t>(number.get<uint64_t>(), std::numeric_limits<int>::max()));
}

OctavoPattern parse_pattern(const Json& entry) {
  if (!entry.is_array() || entry.size() < 3 || !entry[0].is_string()) {
    throw Error("{} is not of the form [pattern, a, b, score]", excerpt(entry));
  }
  const auto* name = std::ranges::find(kNames, entry[0].get<std::string>());
  if (name == kNames.end()) throw Error("the pattern {} is not one of {}", excerpt(entry[0]), join(kNames, ", "));
  const auto kind = static_cast<OctavoPatternKind>(name - kNames.begin());
  if (kind == OCTAVO_BLOCK_SPARSE) return {.kind = kind, .blocks = kUsualBlocks};
  return {.kind = kind, .columns = parse_count(entry[1], 0), .diagonals = parse_count(entry[2], 1)};
}

std::vector<Heads> parse_layers(const std::filesystem::path& file) {
  const Json layers = read_json_file(file);
  if (!layers.is_array() || !std::ranges::all_of(layers, &Json::is_object)) {
    throw LoadError("{} is not a list with an object of patterns for each layer", file.string());
  }
  std::vector<Heads> parsed;
  for (const Json& layer : layers) {
    Heads& heads = parsed.emplace_back();
    for (const auto& [key, entry] : layer.items()) {
      try {
        heads[parse_head(key)] = parse_pattern(entry);
      } catch (const Error& error) {
        throw LoadError("{}, layer {}, head {}: {}", file.string(), parsed.size() - 1, excerpt(key), error.what());
      }
    }
  }
  return parsed;
}

// Heads may be left out, so a file has fewer than the model only if every layer lists the same first ones.
int64_t count_heads(const std::vector<Heads>& layers, int of_model) {
  int64_t most = 0;
  for (const Heads& heads : layers) most = std::max(most, heads.empty() ? 0 : int64_t{heads.rbegin()->first} + 1);
  const auto is_full = [&](const Heads& heads) { return std::ssize(heads) == most; };
  return most > 1 && std::ranges::all_of(layers, is_full) ? most : std::max<int64_t>(most, of_model);
}

}  // namespace

PatternShape pattern_shape(const Program& program, TensorRank rank) {
  PatternShape shape;
  for (const OctavoOp& op : program.ops) {
    if (op.kind == OCTAVO_OP_ATTENTION) shape = {shape.layers + 1, op.attention.heads * rank.count};
  }
  return shape;
}

Patterns read_patterns(const std::filesystem::path& file, PatternShape shape) {
  const std::vector<Heads> layers = parse_layers(file);
  if (const int64_t heads = count_heads(layers, shape.heads);
      std::ssize(layers) != shape.layers || heads != shape.heads) {
    throw LoadError("{} is for {} attention layers of {} heads, but the model has {} of {}", file.string(),
                    layers.size(), heads, shape.layers, shape.heads);
  }
  Patterns patterns;
  for (const Heads& listed : layers) {
    std::vector<OctavoPattern>& heads = patterns.emplace_back(shape.heads, kUsualPattern);
    for (const auto& [head, pattern] : listed) heads[head] = pattern;
  }
  return patterns;
}

std::string write_patterns(const Patterns& patterns, const std::vector<std::vector<double>>& scores) {
  Json layers = Json::array();
  for (size_t layer = 0; layer < patterns.size(); ++layer) {
    Json& heads = layers.emplace_back(Json::object());
    for (size_t head = 0; const OctavoPattern& pattern : patterns[layer]) {
      const bool has_blocks = pattern.kind == OCTAVO_BLOCK_SPARSE;
      heads[std::to_string(head)] = Json::array({kNames.at(pattern.kind), has_blocks ? pattern.blocks : pattern.columns,
                                                 has_blocks ? 1 : pattern.diagonals, scores[layer][head]});
      ++head;
    }
  }
  return to_text(layers) + "\n";
}

void apply_patterns(Program& program, TensorRank rank, const Patterns& patterns) {
  auto layer = patterns.begin();
  for (OctavoOp& op : program.ops) {
    if (op.kind != OCTAVO_OP_ATTENTION) continue;
    const auto own = layer++->begin() + ptrdiff_t{rank.index} * op.attention.heads;
    if (program.cache_groups[op.attention.cache.group].window > 0) continue;
    op.attention.patterns = program.patterns.emplace_back(own, own + op.attention.heads).data();
  }
}

}  // namespace octavo
