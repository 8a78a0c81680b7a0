#include "text/parsers/formats.h"

#include "text/parsers/call_reader.h"
#include "text/parsers/harmony.h"

namespace octavo::parsers {
namespace {

constexpr auto kToolFormats = std::to_array<ToolFormat>({
    {.name = "hermes",
     .read = read_hermes,
     .marker = "<tool_call>",
     .tags = {"</tool_call>"},
     .spelling = {"\n", "\n</tool_call>\n<tool_call>\n", "\n</tool_call>"}},
    {.name = "llama3_json", .read = read_llama3_json, .marker = "<|python_tag|>", .bare_start = "{"},
    {.name = "mistral",
     .read = read_mistral,
     .marker = "[TOOL_CALLS]",
     .tags = {"[CALL_ID]", "[ARGS]"},
     .has_short_ids = true,
     .spelling = {"[", ", ", "]"}},
    {.name = "openai", .is_harmony = true},
    {.name = "pythonic",
     .read = read_pythonic,
     .marker = "<|python_start|>",
     .tags = {"<|python_end|>"},
     .bare_start = "["},
    {.name = "qwen3_coder",
     .read = read_qwen3_coder,
     .marker = "<tool_call>",
     .tags = {"</tool_call>"},
     .bare_start = "<function=",
     .bare_after_content = true},
});

// Without markers, so that a call can begin only at the start of a reply.
constexpr ToolFormat kBareObjects = {
    .read = read_llama3_json, .bare_start = "{", .spelling = {"", "; ", "", "parameters"}};
constexpr ToolFormat kBareList = {.read = read_mistral, .bare_start = "[", .spelling = {"[", ", ", "]"}};

constexpr auto kReasoningFormats = std::to_array<ReasoningFormat>({
    {.name = "deepseek_r1", .always_thinks = true},
    {.name = "openai_gptoss", .is_harmony = true},
    {.name = "qwen3"},
});

template <typename Format, size_t kCount>
const Format* named(const std::array<Format, kCount>& formats, std::string_view name) {
  return &*std::ranges::find(formats, name, &Format::name);
}

bool has(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

std::string_view trim_end(std::string_view text) { return text.substr(0, text.find_last_not_of(kSpaces) + 1); }

}  // namespace

std::span<const ToolFormat> tool_formats() { return kToolFormats; }

std::span<const ReasoningFormat> reasoning_formats() { return kReasoningFormats; }

bool is_harmony_template(std::string_view source) {
  return has(source, Harmony::kChannel) && has(source, Harmony::kMessage);
}

const ToolFormat* detect_tool_format(std::string_view source) {
  if (is_harmony_template(source)) return named(kToolFormats, "openai");
  if (has(source, "[TOOL_CALLS]")) return named(kToolFormats, "mistral");
  if (has(source, "<tool_call>")) {
    if (has(source, "<function=") && has(source, "<parameter=")) return named(kToolFormats, "qwen3_coder");
    // Others put tags or a list inside the same marker.
    if (has(source, "<arg_key>") || has(source, "<tool_calls>")) return nullptr;
    return named(kToolFormats, "hermes");
  }
  // These two have no marker, but their templates spell the format out for the model.
  if (has(source, R"({"name": function name, "parameters":)")) return named(kToolFormats, "llama3_json");
  if (has(source, "[func_name1(") || has(source, "python list of the calls")) return named(kToolFormats, "pythonic");
  return nullptr;
}

const ReasoningFormat* detect_reasoning_format(std::string_view source) {
  if (is_harmony_template(source)) return named(kReasoningFormats, "openai_gptoss");
  if (!has(source, kThinkClose)) return nullptr;
  // DeepSeek's later models have a switch, and may answer without thinking.
  const bool is_r1 = has(source, "<｜Assistant｜>") && !has(source, "thinking");
  return named(kReasoningFormats, is_r1 ? "deepseek_r1" : "qwen3");
}

const ToolFormat* enforced_format(const ToolFormat* native) {
  if (native == nullptr || native->name == "pythonic") return &kBareList;
  if (native->name == "llama3_json") return &kBareObjects;
  return native->name == "qwen3_coder" ? named(kToolFormats, "hermes") : native;
}

Thinking thinking_after(const ReasoningFormat* format, std::string_view prompt, std::string_view continued) {
  if (format == nullptr || format->is_harmony) return Thinking::kOver;
  if (!trim_end(continued).empty()) {
    const size_t open = continued.rfind(kThinkOpen);
    return open != std::string_view::npos && !has(continued.substr(open), kThinkClose) ? Thinking::kOpen
                                                                                       : Thinking::kOver;
  }
  // Tags further back belong to earlier turns.
  if (trim_end(prompt).ends_with(kThinkClose)) return Thinking::kOver;
  if (trim_end(prompt).ends_with(kThinkOpen) || format->always_thinks) return Thinking::kImplied;
  return Thinking::kPossible;
}

}  // namespace octavo::parsers
