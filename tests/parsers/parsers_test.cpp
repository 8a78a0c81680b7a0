#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "base/json.h"
#include "base/utf8.h"
#include "text/parsers/python_literal.h"
#include "text/parsers/reply_parser.h"

namespace octavo::parsers {
namespace {

constexpr std::string_view kSchema = R"({
  "properties": {
    "text": {"type": "string"}, "count": {"type": "integer"}, "flag": {"type": "boolean"}, "list": {"type": "array"},
    "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "either": {"type": ["number", "string"]},
    "level": {"enum": ["1", "2"]}, "fixed": {"const": 7}, "any": {}, "point": {"$ref": "#/$defs/Point"},
    "loop": {"$ref": "#/$defs/Loop"}, "odd": {"type": 7, "$ref": 7, "anyOf": 7}
  },
  "$defs": {"Point": {"type": "object"}, "Loop": {"oneOf": [{"$ref": "#/$defs/Loop"}, {"type": "boolean"}]}}
})";

ReplySyntax syntax_of(std::string_view format, Thinking thinking = Thinking::kOver) {
  ReplySyntax syntax{.thinking = thinking};
  if (!format.empty()) syntax.tool_format = &*std::ranges::find(tool_formats(), format, &ToolFormat::name);
  if (syntax.tool_format != nullptr && syntax.tool_format->is_harmony) syntax.harmony.emplace();
  const Json schema = parse_json(kSchema);
  syntax.tools.add("add", &schema);
  syntax.tools.add("ping", nullptr);
  return syntax;
}

// Writes segments as in "~reasoning|content|@add|={}", and ends with "|!" if the calls are whole.
class Transcript {
 public:
  explicit Transcript(const ReplySyntax& syntax) : parser_(syntax) {}

  const std::string& push(std::string_view piece, bool is_last = false) {
    for (const auto& [kind, text] : parser_.push(piece, is_last)) {
      EXPECT_FALSE(text.empty());
      EXPECT_TRUE(is_utf8(text) || !is_utf8(piece) || has_split_character_) << piece;
      if (kind != last_ || kind == Segment::kCall) {
        text_.append(last_ ? "|" : "").append(std::array{"~", "", "@", "="}[kind]);
      }
      text_ += text;
      last_ = kind;
    }
    has_split_character_ |= !is_utf8(piece);
    if (is_last && parser_.made_calls()) text_ += "|!";
    return text_;
  }

 private:
  ReplyParser parser_;
  std::string text_;
  std::optional<Segment::Kind> last_;
  bool has_split_character_ = false;
};

std::string whole(const ReplySyntax& syntax, std::string_view text) { return Transcript(syntax).push(text, true); }

std::string bytewise(const ReplySyntax& syntax, std::string_view text) {
  Transcript transcript(syntax);
  for (const char& byte : text) transcript.push({&byte, 1});
  return transcript.push("", true);
}

// Also checks every truncation of the text, cut in two at every place and cut at all places.
void check(const ReplySyntax& syntax, std::string_view text, std::string_view expected) {
  EXPECT_EQ(whole(syntax, text), expected) << text;
  for (size_t end = 0; end <= text.size(); ++end) {
    const std::string_view start = text.substr(0, end);
    const std::string uncut = whole(syntax, start);
    ASSERT_EQ(bytewise(syntax, start), uncut) << start;
    for (size_t cut = 0; cut <= end; ++cut) {
      Transcript transcript(syntax);
      transcript.push(start.substr(0, cut));
      ASSERT_EQ(transcript.push(start.substr(cut), true), uncut) << start << " cut at " << cut;
    }
  }
}

// Nothing of it is lost, wherever it ends.
void check_is_content(const ReplySyntax& syntax, std::initializer_list<std::string_view> texts) {
  for (const std::string_view text : texts) {
    check(syntax, text, text);
    for (size_t end = 0; end < text.size(); ++end) EXPECT_EQ(whole(syntax, text.substr(0, end)), text.substr(0, end));
  }
}

std::string repeated(std::string_view text, int times) {
  std::string result;
  for (int i = 0; i < times; ++i) result += text;
  return result;
}

TEST(Hermes, ReadsCalls) {
  const ReplySyntax syntax = syntax_of("hermes");
  check(syntax, "Sure.\n<tool_call>\n{\"name\": \"add\", \"arguments\": {\"a\": [1, {}]}}\n</tool_call>\n",
        R"(Sure.|@add|={"a": [1, {}]}|!)");
  check(syntax, "<tool_call>{\"name\":\"ping\"}</tool_call>\n<tool_call>{\"name\":\"x\",\"arguments\":{}}</tool_call>",
        "@ping|={}|@x|={}|!");
  check(syntax, R"(<tool_call>{"name":"add","arguments":{"é":"}\"</tool_call>🦊\\"}}</tool_call>)",
        R"(@add|={"é":"}\"</tool_call>🦊\\"}|!)");
  check(syntax, "A\n<tool_call>{\"name\":\"ping\"}</tool_call>\nB ", "A|@ping|={}|\nB |!");
  check(syntax, "<tool_call>{\"name\":\"ping\"}</tool_call>\n\nB", "@ping|={}|B|!");
}

TEST(Hermes, ForgivesSlips) {
  const ReplySyntax syntax = syntax_of("hermes");
  check(syntax, R"(<tool_call>{"arguments": {"a": 1}, "name": "add"}</tool_call>)", R"(@add|={"a": 1}|!)");
  check(syntax, R"(<tool_call>{"name": "add", "arguments": "{\"a\": 1}"})", R"(@add|={"a": 1}|!)");
  check(syntax, R"(<tool_call>{"name": "ping", "arguments": null}</tool_call>)", "@ping|={}|!");
  check(syntax, R"(<tool_call>{"name": "add", "arguments": {"a": 1}</tool_call>)", R"(@add|={"a": 1}|!)");
  check(syntax, R"(<tool_call>{"name": "add", "arguments": {}, "n": 1} {"name": "ping"})", "@add|={}|@ping|={}|!");
  check(syntax, R"(<tool_call><tool_call>{"name": "ping"}</tool_ca)", "<tool_call>|@ping|={}|!");
}

TEST(Hermes, ACutCallIsNotWhole) {
  const ReplySyntax syntax = syntax_of("hermes");
  check(syntax, R"(<tool_call>{"name": "add", "arguments": {"a": "b)", R"(@add|={"a": "b)");
  check(syntax, R"(<tool_call>{"name": "add", "arguments": {"a": 1</tool_call> Hi)",
        R"(@add|={"a": 1|</tool_call> Hi)");
}

TEST(Hermes, KeepsWhatOnlyLooksLikeACall) {
  check_is_content(syntax_of("hermes"),
                   {" a < b <tool é \n", "Use <tool_call> tags </tool_call>.", R"({"name": "add", "arguments": {}})",
                    R"(<tool_call>{"name": 7}</tool_call>)", R"(<tool_call>{"name": "add", "arguments": [1]})",
                    R"(<tool_call> {"é": 1})", "<tool_call>{}", R"(<tool_call>{"arguments": {}})"});
}

TEST(Llama3Json, ReadsCallsOfKnownToolsOrAfterTheMarker) {
  const ReplySyntax syntax = syntax_of("llama3_json");
  check(syntax, R"( {"name": "add", "parameters": {"a": 1}}; {"name": "ping", "parameters": {}})",
        R"(@add|={"a": 1}|@ping|={}|!)");
  check(syntax, R"(So <|python_tag|>{"type": "function", "name": "x", "parameters": {}} Done)", "So|@x|={}| Done|!");
  check_is_content(
      syntax, {R"({"name": "Ann", "age": 7})", R"({"age": 7})", R"(As in {"name": "ping"})", "<|python_tag|>print(1)"});
}

TEST(Mistral, ReadsEveryGeneration) {
  const ReplySyntax syntax = syntax_of("mistral");
  check(syntax, R"([TOOL_CALLS] [{"name": "add", "arguments": {"a": 1}, "id": "a1b2c3d4e"}, {"name": "ping"}])",
        R"(@add|={"a": 1}|@ping|={}|!)");
  check(syntax, R"(Hi[TOOL_CALLS]add[CALL_ID]a1b2c3d4e[ARGS]{"a": "]"}[TOOL_CALLS]ping[ARGS]{}[TOOL_CALLS]x{} Bye)",
        R"(Hi|@add|={"a": "]"}|@ping|={}|@x|={}| Bye|!)");
  check_is_content(syntax, {"[TOOL_CALLS] is a tag", "[TOOL_CALLS][1, 2]", "[TOOL_CALLS][ARGS]{}", "[TOOL] add{}"});
}

TEST(Pythonic, ReadsCalls) {
  const ReplySyntax syntax = syntax_of("pythonic");
  check(syntax, R"py([add(a=1, b='it\'s é)', c=(True, None)), ping()])py",
        R"py(@add|={"a": 1, "b": "it's é)", "c": [true, null]}|@ping|={}|!)py");
  check(syntax, R"py(So <|python_start|>[x.y(a="""b")""", c='',),]<|python_end|> Done)py",
        R"py(So|@x.y|={"a": "b\")", "c": ""}| Done|!)py");
  check(syntax, "[ping(), add(a=b)]", "@ping|={}|add(a=b)]|!");
  check_is_content(syntax, {"[1, 2]", "[]", "[add](link)", "[add(1, 2)]", "[print(a=1)]", "[add(a=1 + 2)]",
                            "Say [ping()]", "[add(a='b"});
}

TEST(Pythonic, TranslatesLiterals) {
  EXPECT_EQ(python_value_to_json("[1_000, -.5, +2., 1e-3, 123456789012345678901234567890, true]"),
            "[1000, -0.5, 2.0, 1e-3, 123456789012345678901234567890, true]");
  EXPECT_EQ(python_value_to_json("{'a': (), 1: (2), \"c\": (3,), }"), R"({"a": [], "1": 2, "c": [3]})");
  EXPECT_EQ(python_value_to_json(R"('\x41\101\0\u00e9\U0001f98a\xe9\n\d\\"')"), R"("AA\u0000\u00e9🦊é\n\\d\\\"")");
  for (const char* source :
       {"", "a", ".", "0x10", "1 2", "[1 2]", "[,]", "{a: 1}", "{1}", "'a", R"('\x4')", R"('\ud800')", "1e999"}) {
    EXPECT_EQ(python_value_to_json(source), std::nullopt) << source;
  }
}

std::string parameter(std::string_view name, std::string_view value) {
  return std::string("<parameter=").append(name).append(">\n").append(value).append("\n</parameter>\n");
}

TEST(Qwen3Coder, ReadsCalls) {
  const ReplySyntax syntax = syntax_of("qwen3_coder");
  check(syntax,
        "Hi\n\n<tool_call>\n<function=add>\n" + parameter("text", " \"é\"\n<b>\n") + parameter("count", "7") +
            "</function>\n</tool_call>",
        R"(Hi|@add|={"text": " \"é\"\n<b>\n", "count": 7}|!)");
  check(syntax, "<tool_call>\n<function=x>\n</function>\n</tool_call>\nSo <function=ping></function>",
        "@x|={}|So|@ping|={}|!");
  check(syntax, "<tool_call><function=add><parameter=a>\nb\n<parameter=c>\n</parameter></tool_call>",
        R"(@add|={"a": "b", "c": ""}|!)");
  check(syntax, "<function=add><parameter=text>\nab\n</param", R"(@add|={"text": "ab)");
  check_is_content(syntax, {"<tool_call>{}</tool_call>", "<function=x></function>", "<function=add> adds",
                            "<tool_call><function=a\nb>"});
}

TEST(Qwen3Coder, TypesValuesByTheSchema) {
  const ReplySyntax syntax = syntax_of("qwen3_coder");
  const auto cases = std::to_array<std::array<std::string, 3>>({
      {"text", "7", R"("7")"},
      {"text", "null", R"("null")"},
      {"count", " 7 ", "7"},
      {"count", "seven", R"("seven")"},
      {"count", "[7]", R"("[7]")"},
      {"count", "", R"("")"},
      {"flag", "True", "true"},
      {"list", "['a', 1]", R"(["a", 1])"},
      {"maybe", "None", "null"},
      {"maybe", "7", R"("7")"},
      {"maybe", "\"a\"", R"("\"a\"")"},
      {"either", "1.5", "1.5"},
      {"level", "1", R"("1")"},
      {"fixed", "7", "7"},
      {"any", "false", "false"},
      {"point", R"({"x":1})", R"({"x":1})"},
      {"loop", "true", "true"},
      {"loop", "1", R"("1")"},
      {"odd", "1", "1"},
      {"unknown", "1", R"("1")"},
  });
  for (const auto& [name, value, json] : cases) {
    EXPECT_EQ(whole(syntax, "<function=add>" + parameter(name, value) + "</function>"),
              "@add|={\"" + name + "\": " + json + "}|!");
  }
}

std::string message(std::string_view header, std::string_view body) {
  return std::string("<|channel|>").append(header).append("<|message|>").append(body);
}

constexpr const char* kNext = "<|end|><|start|>assistant";

TEST(Harmony, SplitsTheChannels) {
  ReplySyntax syntax = syntax_of("openai");
  const std::string reply = message("analysis", " a <é ") + kNext + message("final", "b <| c ");
  check(syntax, reply + "<|return|>", "~ a <é |b <| c ");
  EXPECT_EQ(whole(syntax, message("analysis", "a") + kNext + message("analysis", "b") + kNext +
                              message("commentary", "c") + kNext + message("final <|constrain|>json", "{}")),
            "~a\nb|c\n{}");
  syntax.tool_format = nullptr;
  check(syntax, message("final", "a ") + message("analysis", "b<|en"), "a |~b<|en");
  syntax.harmony->splits_reasoning = false;
  EXPECT_EQ(whole(syntax, reply), " a <é \nb <| c ");
}

TEST(Harmony, ReadsCallsWhereverTheRecipientIs) {
  const ReplySyntax syntax = syntax_of("openai");
  check(syntax, message("commentary to=functions.add <|constrain|>json", R"({"a": "<|end|>"}<|call|>)"),
        R"(@add|={"a": "<|end|>"}|!)");
  check(syntax, " to=functions.x" + message("commentary json", " {} "), "@x|={}|!");
  for (const char* header :
       {"commentary to=functions.add json", "analysis to=add", "commentary to=functions.add<|channel|>commentary"})
    EXPECT_EQ(whole(syntax, message(header, "{}")), "@add|={}|!") << header;
  EXPECT_EQ(whole(syntax, message("analysis", "Hm") + kNext + message("commentary", "Sure. ") + kNext +
                              " to=functions.ping" + message("commentary", "<|call|><|start|>assistant") +
                              message("commentary to=functions.add", "{}")),
            "~Hm|Sure.|@ping|={}|@add|={}|!");
}

TEST(Harmony, KeepsTheTextOfWhatIsNoCall) {
  ReplySyntax syntax = syntax_of("openai");
  check(syntax, "today <|", "today <|");
  check(syntax, message("analysis to=python code", "print(1)"), "~print(1)");
  check(syntax, message("commentary to=functions.add", "1 + 1"), "1 + 1");
  check(syntax, message("commentary to=functions.add", R"({"a": 1<|end|>b)"), R"(@add|={"a": 1|b)");
  check(syntax, "<|channel|>analysis<|end|>a<|start|>assistant<|channel|>fin", "a");
  syntax.tool_format = nullptr;
  EXPECT_EQ(whole(syntax, message("commentary to=functions.add", "{}")), "{}");
}

TEST(Harmony, ContinuesAnAnswerAndLeavesAConstrainedOneAlone) {
  ReplySyntax syntax = syntax_of("openai");
  syntax.harmony = {.starts_in_answer = true};
  check(syntax, " to=a<|return|>", " to=a");
  syntax.harmony = {.is_answer_verbatim = true};
  check(syntax, message("analysis", "a<|end|>") + message("final", R"("<|end|>")"), R"(~a|"<|end|>")");
}

TEST(Harmony, AgreesWithItselfOnScrambledAndLongText) {
  const auto fragments = std::to_array<std::string_view>(
      {"<|start|>", "<|channel|>", "<|channel|>analysis<|message|>", "<|channel|>final<|message|>", "<|message|>",
       "<|end|>", "<|call|>", " to=functions.add", "<|constrain|>", "{", "}", "\"", " ", "<|", "t", "é"});
  std::mt19937 random(1);
  for (int i = 0; i < 8000; ++i) {
    ReplySyntax syntax = syntax_of("openai");
    if (i % 3 == 0) syntax.tool_format = nullptr;
    std::string text = i % 2 == 0 ? "to=add<|message|>" : "";
    for (int left = i % 17; left > 0; --left) text += fragments[random() % fragments.size()];
    ASSERT_EQ(bytewise(syntax, text), whole(syntax, text)) << text;
  }
  EXPECT_EQ(bytewise(syntax_of("openai"), std::string(200'000, ' ') + message(std::string(200'000, '<'), "a")), "a");
}

TEST(Reasoning, EndsAtTheFirstClosingTag) {
  check(syntax_of("", Thinking::kPossible), "\n<think>\na <é\n</think>\n\nb</think> ", "~\na <é\n|\n\nb</think> ");
  check(syntax_of("", Thinking::kPossible), "<think>a</thi", "~a</thi");
  check_is_content(syntax_of("", Thinking::kPossible), {" a <think>b</think>", "<thing>"});
  check(syntax_of("", Thinking::kImplied), " a</think>b", "~ a|b");
  check(syntax_of("", Thinking::kImplied), "<think>a</think>b", "~a|b");
  check(syntax_of("", Thinking::kImplied), " <th", "~ <th");
  check(syntax_of("", Thinking::kOpen), "<think></think>", "~<think>");
  check_is_content(syntax_of(""), {"<think>a</think><tool_call>{\"name\": \"ping\"}"});
}

TEST(Reasoning, ComesBeforeCallsAndHasNone) {
  check(syntax_of("hermes", Thinking::kPossible),
        "<think><tool_call>{\"name\":\"a\"}</think>\n\n<tool_call>{\"name\":\"b\"}",
        R"(~<tool_call>{"name":"a"}|@b|={}|!)");
  check(syntax_of("pythonic", Thinking::kImplied), "Hm</think>\n[ping()]", "~Hm|@ping|={}|!");
}

TEST(Reasoning, StartsWhereThePromptLeavesIt) {
  const ReasoningFormat* r1 = detect_reasoning_format("<｜Assistant｜></think>");
  const ReasoningFormat* qwen3 = detect_reasoning_format("</think>");
  EXPECT_EQ(thinking_after(nullptr, "<think>", ""), Thinking::kOver);
  EXPECT_EQ(thinking_after(qwen3, "user: <think> bot:", ""), Thinking::kPossible);
  EXPECT_EQ(thinking_after(r1, "bot: </think>a user: b bot:", ""), Thinking::kImplied);
  for (const ReasoningFormat* format : {r1, qwen3}) {
    EXPECT_EQ(thinking_after(format, "bot: <think>\n", ""), Thinking::kImplied);
    EXPECT_EQ(thinking_after(format, "bot: <think>\n\n</think>\n\n", ""), Thinking::kOver);
    EXPECT_EQ(thinking_after(format, "bot: <think>a", "<think>a"), Thinking::kOpen);
    EXPECT_EQ(thinking_after(format, "bot: <think>a</think>b", "<think>a</think>b"), Thinking::kOver);
    EXPECT_EQ(thinking_after(format, "user: <think> bot: b", "b"), Thinking::kOver);
  }
}

TEST(ReplyParser, HoldsNothingBackWithoutNeed) {
  const auto so_far = [](std::string_view format, std::string_view text) {
    const ReplySyntax syntax = syntax_of(format, Thinking::kPossible);
    return std::string(Transcript(syntax).push(text));
  };
  EXPECT_EQ(so_far("", "a "), "a ");
  EXPECT_EQ(so_far("", "<think>a </"), "~a ");
  EXPECT_EQ(so_far("hermes", R"(a <tool_call>{"name": "add", "arguments": {"a": "b)"), R"(a|@add|={"a": "b)");
  EXPECT_EQ(so_far("llama3_json", R"({"age": 7)"), R"({"age": 7)");
  EXPECT_EQ(so_far("mistral", R"([TOOL_CALLS]add[ARGS]{"a)"), R"(@add|={"a)");
  EXPECT_EQ(so_far("pythonic", "[ping(), add("), "@ping|={}");
  EXPECT_EQ(so_far("qwen3_coder", "<function=add><parameter=text>\nab"), R"(@add|={"text": "ab)");
}

TEST(ReplyParser, KeepsOnlyTheFirstCallUnlessParallel) {
  ReplySyntax syntax = syntax_of("mistral");
  syntax.parallel_calls = false;
  check(syntax, R"([TOOL_CALLS]ping{}[TOOL_CALLS]add{"a": 1} So[TOOL_CALLS]add{"a)", "@ping|={}|So|!");
}

TEST(ReplyParser, AgreesWithItselfOnScrambledCalls) {
  const auto fragments = std::to_array<std::string_view>({"<tool_call>",
                                                          "</tool_call>",
                                                          R"({"name":"add")",
                                                          R"(,"arguments":)",
                                                          R"({"a":)",
                                                          "[TOOL_CALLS]",
                                                          "[ARGS]",
                                                          "add",
                                                          "[add(a=",
                                                          ")",
                                                          "<function=add>",
                                                          "</function>",
                                                          "<parameter=text>",
                                                          "<parameter=list>",
                                                          "</parameter>",
                                                          "<think>",
                                                          "</think>",
                                                          "{",
                                                          "}",
                                                          "[",
                                                          "]",
                                                          "\"",
                                                          "'",
                                                          "\\",
                                                          ",",
                                                          ";",
                                                          "1",
                                                          " ",
                                                          "\n",
                                                          "<",
                                                          "é"});
  std::mt19937 random(1);
  for (const ToolFormat& format : tool_formats()) {
    if (format.is_harmony) continue;
    const ReplySyntax syntax = syntax_of(format.name, Thinking::kPossible);
    for (int i = 0; i < 4000; ++i) {
      std::string text(i % 2 == 0 ? format.marker : "");
      for (int left = i % 16; left > 0; --left) text += fragments[random() % fragments.size()];
      const std::string parsed = whole(syntax, text);
      ASSERT_EQ(bytewise(syntax, text), parsed) << text;
      if (parsed.find('@') == std::string::npos && text.find("<think>") == std::string::npos) {
        ASSERT_EQ(parsed, text);
      }
    }
  }
}

// Quadratic time would take hours, and unbounded recursion would overflow the stack.
TEST(ReplyParser, SurvivesLongAndDeepText) {
  constexpr int kCount = 200'000;
  const std::string deep = std::string(kCount, '[') + std::string(kCount, ']');
  const std::string python = "[add(a=" + deep + ")]";
  EXPECT_TRUE(bytewise(syntax_of("pythonic"), python) == python);
  EXPECT_TRUE(bytewise(syntax_of("mistral"), "[TOOL_CALLS]add{\"a\":" + deep + "}") == "@add|={\"a\":" + deep + "}|!");
  EXPECT_TRUE(bytewise(syntax_of("qwen3_coder"), "<function=add>" + parameter("list", deep) + "</function>") ==
              "@add|={\"list\": \"" + deep + "\"}|!");
  for (const std::string& text :
       {repeated(R"(<tool_call>{"id":[)", kCount / 10), "<tool_call>" + std::string(kCount, ' '),
        std::string(kCount, '\n'), std::string(kCount, '<')}) {
    EXPECT_TRUE(bytewise(syntax_of("hermes", Thinking::kPossible), text) == text);
  }
}

}  // namespace
}  // namespace octavo::parsers
