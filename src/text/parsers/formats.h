// The ways in which models write calls and reasoning, under vLLM's names for their parsers.

#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

namespace octavo::parsers {

class CallReader;
struct CallSite;

// The text around calls that are objects with a name and arguments. The format's marker precedes it.
struct JsonSpelling {
  std::string_view before;
  std::string_view between;
  std::string_view after;
  std::string_view arguments_key = "arguments";
};

struct ToolFormat {
  std::string_view name;
  std::unique_ptr<CallReader> (*read)(const CallSite&);
  std::string_view marker;  // Announces calls, anywhere in a reply.
  // Its other tags that a tokenizer may count as special tokens.
  std::array<std::string_view, 2> tags = {};
  // How calls begin that lack the marker, if any may, and whether they may follow content.
  std::string_view bare_start = {};
  bool bare_after_content = false;
  bool has_short_ids = false;  // Its templates insist on ids of nine letters and digits.
  JsonSpelling spelling = {};  // For a format that enforced_format gives.
  bool is_harmony = false;     // Then harmony.h reads whole replies, and the rest is unset.
};

struct ReasoningFormat {
  std::string_view name;
  bool always_thinks = false;  // Even if nobody wrote the opening tag.
  bool is_harmony = false;
};

inline constexpr std::string_view kThinkOpen = "<think>";
inline constexpr std::string_view kThinkClose = "</think>";

std::span<const ToolFormat> tool_formats();
std::span<const ReasoningFormat> reasoning_formats();

bool is_harmony_template(std::string_view source);

// The format that a chat template's source shows, or null.
const ToolFormat* detect_tool_format(std::string_view source);
const ReasoningFormat* detect_reasoning_format(std::string_view source);

// The nearest format in which a grammar can enforce a schema. `native` is null if the model's is not known.
const ToolFormat* enforced_format(const ToolFormat* native);

// Where a reply starts.
enum class Thinking : uint8_t {
  kOver,      // In the answer.
  kPossible,  // In the answer, unless it opens a block.
  kImplied,   // In a block, which it may yet open.
  kOpen,
};

// `format` may be null. `continued` is the text of the message that the reply continues, if any.
Thinking thinking_after(const ReasoningFormat* format, std::string_view prompt, std::string_view continued);

}  // namespace octavo::parsers
