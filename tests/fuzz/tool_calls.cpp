// A byte that chooses the syntax, one that says how to cut the rest, and a model's reply.

#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/utf8.h"
#include "fuzz/target.h"
#include "text/parsers/reply_parser.h"

namespace octavo::fuzz {
namespace {

using namespace parsers;

constexpr std::string_view kSchema = R"({"properties": {"text": {"type": "string"}, "count": {"type": "integer"},
  "list": {"type": "array"}, "either": {"type": ["number", "null"]}, "any": {}}})";

ReplySyntax choose_syntax(size_t choice) {
  static const Json schema = parse_json(kSchema);
  const size_t formats = tool_formats().size();
  ReplySyntax syntax = {.thinking = static_cast<Thinking>(choice / formats % 4),
                        .tool_format = &tool_formats()[choice % formats],
                        .parallel_calls = choice / formats / 4 % 2 == 0};
  if (syntax.tool_format->is_harmony) syntax.harmony.emplace();
  syntax.tools.add("add", &schema);
  return syntax;
}

// With neighbours of one kind joined.
std::vector<std::pair<Segment::Kind, std::string>> parse(const ReplySyntax& syntax, std::string_view text,
                                                         size_t piece) {
  std::vector<std::pair<Segment::Kind, std::string>> joined;
  ReplyParser parser(syntax);
  for (size_t at = 0; at <= text.size(); at += piece) {
    for (const auto& [kind, part] : parser.push(text.substr(at, piece), at + piece > text.size())) {
      if (joined.empty() || joined.back().first != kind || kind == Segment::kCall) joined.emplace_back(kind, "");
      joined.back().second += part;
    }
  }
  return joined;
}

}  // namespace

void check(std::string_view input) {
  if (input.size() < 2) return;
  const ReplySyntax syntax = choose_syntax(static_cast<uint8_t>(input[0]));
  const std::string_view reply = input.substr(2);
  const auto whole = parse(syntax, reply, reply.size() + 1);
  if (!is_utf8(reply)) return;
  for (const auto& [kind, text] : whole) OCTAVO_CHECK(is_utf8(text));
  OCTAVO_CHECK(parse(syntax, reply, 1 + static_cast<uint8_t>(input[1]) % 16) == whole);
}

}  // namespace octavo::fuzz
