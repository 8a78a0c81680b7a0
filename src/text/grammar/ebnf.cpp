#include "text/grammar/ebnf.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "base/error.h"
#include "base/join.h"
#include "base/utf8.h"
#include "text/grammar/regex.h"
#include "text/grammar/schema.h"

namespace octavo::grammar {
namespace {

constexpr size_t kMaxSourceBytes = 1 << 20;
constexpr int kMaxParentheses = 64;

// Charges for a client's own EBNF. XGrammar's extensions to it are refused, since they can cost without bound.
class EbnfMeter {
 public:
  EbnfMeter(std::string_view source, Rules& rules) : rest_(source), rules_(rules) {}

  void read_all() {
    if (rest_.find("::=") == std::string_view::npos) throw Error("it has no '::=': only EBNF is supported, not Lark");
    if (rest_.find('\0') != std::string_view::npos) throw Error("it has a null byte");
    while (!rest_.empty()) read_token();
  }

 private:
  std::string_view take(size_t size) {
    const std::string_view token = rest_.substr(0, size);
    rest_.remove_prefix(token.size());
    return token;
  }

  std::string_view take_through(char closer) {
    size_t size = 1;
    while (size < rest_.size() && rest_[size] != closer) size += rest_[size] == '\\' ? 2 : 1;
    return take(size + 1);
  }

  void read_token() {
    const auto is_in_name = [](uint8_t c) { return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.'; };
    const char first = rest_[0];
    if (first == '#') {
      take(rest_.find_first_of("\r\n"));
    } else if (first == '"') {
      rules_.spend(std::ssize(take_through('"')));
      breadth_ = Breadth::kNarrow;
    } else if (first == '[') {
      const std::string_view set = take_through(']');
      if (rest_.substr(std::min(rest_.find_first_not_of(" \t"), rest_.size())).starts_with("::=")) {
        throw Error("options of rules are not supported");
      }
      const auto has = [&](std::string_view part) { return set.find(part) != std::string_view::npos; };
      const bool is_text = set.starts_with("[^") || has("-~") || has("-\\");
      breadth_ = is_text ? Breadth::kText : has("-z") ? Breadth::kWords : Breadth::kNarrow;
      rules_.spend(cost_of(breadth_, 1));
    } else if (first == '{') {
      read_counts(take_through('}'));
    } else if (is_in_name(first)) {
      read_name(take(std::ranges::find_if_not(rest_, is_in_name) - rest_.begin()));
    } else {
      take(1);
      if (first == '=') skippable_ = 0;
      if (first == '?' || first == '*') rules_.spend(cost_of(Breadth::kNarrow, ++skippable_));
      depth_ += int(first == '(') - int(first == ')');
      if (depth_ > kMaxParentheses) throw Error("parentheses may only be nested {} deep", kMaxParentheses);
    }
  }

  void read_name(std::string_view name) {
    constexpr auto kMacros = std::to_array<std::string_view>(
        {"ExcludeToken", "Regex", "Substring", "TagDispatch", "Token", "TokenTagDispatch"});
    if (std::ranges::count(kMacros, name) > 0) throw Error("the macro {} is not supported", name);
    if (name.starts_with(Rules::kPrefix)) throw Error("names that begin with {} are reserved", Rules::kPrefix);
    rules_.spend(cost_of(Breadth::kNarrow, 1));
    breadth_ = Breadth::kWords;  // For all that is known.
  }

  void read_counts(std::string_view counts) {
    int64_t most = 0;
    for (int64_t count = 0; const char c : counts) {
      count = std::isdigit(uint8_t(c)) != 0 ? count * 10 + (c - '0') : 0;
      most = std::max(most, count);
      if (most > kMaxCount) throw Error("a count may be {} at most", kMaxCount);
    }
    rules_.spend(cost_of(breadth_, int(most)));
  }

  std::string_view rest_;
  Rules& rules_;
  int depth_ = 0;
  int skippable_ = 0;                   // Parts of this rule that may be left out.
  Breadth breadth_ = Breadth::kNarrow;  // Of what a count would repeat.
};

class Translator {
 public:
  explicit Translator(const StructuredOutputs& outputs) : outputs_(outputs), field_(outputs.field) {}

  Ebnf translate() {
    try {
      const Expression root = rules_.add(expression_of(*outputs_.form));
      rules_.prune();
      for (const auto& [field, expression] : sources_) {
        field_ = field;
        if (!rules_.can_match(expression)) throw Error("no output was found that would satisfy it");
      }
      field_ = outputs_.field;
      if (!rules_.can_match(root)) throw Error("no output was found that would satisfy it");
      // The client's rules come first, so that errors have the right line.
      return {format("{}\n{}", given_, rules_.to_ebnf()), format("{}{}", Rules::kPrefix, root.rule)};
    } catch (const Error& error) {
      throw InvalidArgument(parameter_of(field_), "{}: {}", field_, error.what());
    }
  }

 private:
  Expression expression_of(const Form& form) {
    bytes_ += form.text.size() + 1;
    if (bytes_ > kMaxSourceBytes) throw Error("it is larger than {}", format_bytes(kMaxSourceBytes));
    if (!is_utf8(form.text)) throw Error("it is not valid UTF-8");
    switch (form.kind) {
      case Form::kLiteral: return text(form.text);
      case Form::kFreeText: return free_text(form);
      case Form::kSequence: return sequence(parts_of(form));
      case Form::kChoice: return choice(parts_of(form));
      case Form::kOptional: return maybe(sequence(parts_of(form)));
      case Form::kRepeated: return repeat(sequence(parts_of(form)), 0, kUnbounded);
      default: return from_source(form);
    }
  }

  std::vector<Expression> parts_of(const Form& form) {
    std::vector<Expression> parts;
    parts.reserve(form.parts.size());
    for (const Form& part : form.parts) parts.push_back(expression_of(part));
    return parts;
  }

  Expression free_text(const Form& form) {
    std::vector<std::string> excluded;
    for (const Expression& part : parts_of(form)) {
      if (!part.text.empty()) excluded.push_back(quote(part.text) + ',');
    }
    const std::string macro = format("TagDispatch(excludes=({}))", join(excluded, " "));
    return rules_.shared(macro, [&](const Expression&) {
      for (const Form& part : form.parts) rules_.spend(cost_of(Breadth::kWords, 1) * std::ssize(part.text));
      return excluded.empty() ? repeat(one_of(complement({})), 0, kUnbounded) : verbatim(macro);
    });
  }

  // Forms repeat where an item both begins a list and continues it.
  Expression from_source(const Form& form) {
    const std::string name = format("source {} {} {}", int{form.kind}, form.fixed_spacing, form.text);
    return rules_.shared(name, [&](const Expression& self) {
      field_ = form.field.empty() ? outputs_.field : form.field;
      sources_.emplace_back(field_, self);
      Expression body = form.kind == Form::kRegex  ? parse_regex(form.text, Margins::kNone)
                        : form.kind == Form::kEbnf ? adopt(form.text)
                                                   : add_schema(form, rules_);
      field_ = outputs_.field;
      return body;
    });
  }

  Expression adopt(const std::string& source) {
    if (!given_.empty()) throw Error("only one grammar in EBNF may be given");
    EbnfMeter(source, rules_).read_all();
    given_ = source;
    return verbatim("root");
  }

  const StructuredOutputs& outputs_;
  std::string field_;  // Which an error would be about.
  Rules rules_;
  std::vector<std::pair<std::string, Expression>> sources_;
  std::string given_;
  size_t bytes_ = 0;
};

}  // namespace

Ebnf to_ebnf(const StructuredOutputs& outputs) { return Translator(outputs).translate(); }

}  // namespace octavo::grammar
