// The tokenizer, chat templates and parsers.

#include <optional>

#include "probe.h"
#include "text/chat_template.h"
#include "text/parsers/reply_parser.h"
#include "text/tokenizer/detokenizer.h"
#include "text/tokenizer/tokenizer.h"

namespace octavo {
namespace {

class Probe {
 public:
  Json answer(const Json& request) {
    const std::string call = request.at("call");
    if (call == "load_tokenizer") {
      tokenizer_.emplace(request.at("folder").get<std::string>());
      return {{"size", tokenizer_->size()}, {"eos", tokenizer_->eos_token().value_or(-1)}};
    }
    if (call == "encode") return tokenizer_->encode(request.at("text").get<std::string>(), request.at("special"));
    if (call == "decode") return tokenizer_->decode(request.at("ids").get<std::vector<TokenId>>(), request.at("skip"));
    if (call == "stream") return stream(request);
    if (call == "load_template") {
      std::optional<std::string> source;
      if (request.contains("source")) source = request.at("source").get<std::string>();
      template_ = ChatTemplate::load(request.at("folder").get<std::string>(), source);
      return template_.has_value();
    }
    if (call == "wants_content_parts") return template_->wants_content_parts();
    if (call == "formats")
      return {name_of(tool_format()), name_of(parsers::detect_reasoning_format(template_->source()))};
    if (call == "parse_reply") return parse_reply(request);
    const auto optional = [&](const char* key) { return request.contains(key) ? &request.at(key) : nullptr; };
    return template_->render(request.at("messages"),
                             {.add_generation_prompt = request.value("add_generation_prompt", false),
                              .continue_final_message = request.value("continue_final_message", false),
                              .tools = optional("tools"),
                              .documents = optional("documents"),
                              .variables = optional("variables")});
  }

 private:
  static Json name_of(const auto* format) { return format == nullptr ? Json() : Json(format->name); }

  const parsers::ToolFormat* tool_format() const { return parsers::detect_tool_format(template_->source()); }

  // The names and the arguments of the calls, in turn.
  Json parse_reply(const Json& request) const {
    parsers::ReplySyntax syntax{.tool_format = tool_format()};
    if (syntax.tool_format->is_harmony) syntax.harmony.emplace();
    syntax.tools.add(request.at("tool").at("name").get<std::string>(), &request.at("tool").at("parameters"));
    Json texts = Json::array();
    for (const auto& [kind, text] : parsers::ReplyParser(syntax).push(request.at("text").get<std::string>(), true)) {
      if (kind != parsers::Segment::kContent) texts.push_back(text);
    }
    return texts;
  }

  std::string stream(const Json& request) const {
    Detokenizer detokenizer(*tokenizer_, request.at("prompt").get<std::vector<TokenId>>(), request.at("skip"));
    std::string text;
    for (const TokenId id : request.at("ids")) text += detokenizer.push(id);
    return text + detokenizer.finish();
  }

  std::optional<Tokenizer> tokenizer_;
  std::optional<ChatTemplate> template_;
};

}  // namespace
}  // namespace octavo

int main() { return octavo::serve_lines<octavo::Probe>(); }
