#include "text/grammar/expression.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "base/utf8.h"

namespace octavo::grammar {
namespace {

constexpr int64_t kMaxCost = 100'000;
constexpr int64_t kRuleCost = 4;
constexpr int kMostUnrolled = 256;  // XGrammar counts the rest of a repetition.

Breadth breadth_of(const Characters& set) {
  if (!contains(set, 'e') || !contains(set, 't')) return Breadth::kNarrow;
  return contains(set, ' ') ? Breadth::kText : Breadth::kWords;
}

// The first byte, if it is always the same one of ASCII.
std::optional<char> first_byte(const Expression& expression) {
  const Characters& set = expression.characters;
  if (set.size() == 1 && set[0].first == set[0].second && set[0].first < 0x80) return char(set[0].first);
  const bool is_text = expression.kind == Expression::kText && !expression.text.empty();
  return is_text && uint8_t(expression.text[0]) < 0x80 ? std::optional(expression.text[0]) : std::nullopt;
}

void append_escaped(std::string& out, char32_t c) {
  const bool is_plain = c >= ' ' && c < 0x7F && std::string_view(R"("\[]^-)").find(char(c)) == std::string_view::npos;
  out += is_plain ? std::string(1, char(c)) : format("\\U{:08X}", uint32_t{c});
}

void write_class(const Characters& set, bool is_negated, std::string& out) {
  out += is_negated ? "[^" : "[";
  for (const auto& [first, last] : is_negated ? complement(set) : set) {
    append_escaped(out, first);
    if (last != first) append_escaped(out += '-', last);
  }
  out += ']';
}

// Unless by way of a rule.
bool may_be_empty(const Expression& expression) {
  if (expression.kind == Expression::kChoice) return std::ranges::any_of(expression.parts, may_be_empty);
  if (expression.kind == Expression::kRepeat && expression.min == 0) return true;
  const bool has_parts = expression.kind == Expression::kSequence || expression.kind == Expression::kRepeat;
  return has_parts && std::ranges::all_of(expression.parts, may_be_empty);
}

// Parts of the same kind are spliced in.
Expression combine(Expression::Kind kind, std::vector<Expression> parts) {
  Expression whole{kind};
  for (Expression& part : parts) {
    if (part.kind == kind) {
      std::ranges::move(part.parts, std::back_inserter(whole.parts));
    } else {
      whole.parts.push_back(std::move(part));
    }
  }
  return whole.parts.size() == 1 ? std::move(whole.parts.front()) : std::move(whole);
}

}  // namespace

Characters complement(Characters set) {
  std::ranges::sort(set);
  Characters rest;
  char32_t next = 0;
  for (const auto& [first, last] : set) {
    if (first > next) rest.emplace_back(next, first - 1);
    next = std::max<char32_t>(next, last + 1);
  }
  if (next <= kLastCharacter) rest.emplace_back(next, kLastCharacter);
  return rest;
}

Characters without(const Characters& set, const Characters& removed) {
  Characters outside = complement(set);
  outside.insert(outside.end(), removed.begin(), removed.end());
  return complement(std::move(outside));
}

bool contains(const Characters& set, char32_t character) {
  return std::ranges::any_of(set, [&](auto range) { return range.first <= character && character <= range.second; });
}

Expression text(std::string_view utf8) { return {Expression::kText, std::string(utf8)}; }

Expression one_of(const Characters& set) {
  return {.kind = Expression::kCharacter, .characters = without(set, {{0xD800, 0xDFFF}})};
}

Expression sequence(std::vector<Expression> parts) { return combine(Expression::kSequence, std::move(parts)); }

Expression choice(std::vector<Expression> parts) { return combine(Expression::kChoice, std::move(parts)); }

Expression repeat(Expression part, int min, int max) {
  if (min > max) return choice({});
  Expression whole{.kind = Expression::kRepeat, .min = min, .max = max};
  whole.parts.push_back(std::move(part));
  return whole;
}

Expression maybe(Expression part) { return repeat(std::move(part), 0, 1); }

Expression verbatim(std::string ebnf) { return {Expression::kVerbatim, std::move(ebnf)}; }

std::string quote(std::string_view utf8) {
  std::string out = "\"";
  for (size_t offset = 0; offset < utf8.size();) append_escaped(out, next_character(utf8, offset));
  return out + '"';
}

int64_t cost_of(Breadth breadth, int count) { return int64_t(breadth) * std::min(count, kMostUnrolled); }

Expression Rules::declare() {
  spend(kRuleCost);
  rules_.emplace_back();
  return {.kind = Expression::kRule, .rule = rules_.size() - 1};
}

Expression Rules::add(Expression body) {
  Expression rule = declare();
  define(rule, std::move(body));
  return rule;
}

Expression Rules::shared(const std::string& name, const std::function<Expression(const Expression&)>& make) {
  const auto [entry, is_new] = shared_.try_emplace(name);
  if (is_new) {
    entry->second = declare();
    define(entry->second, make(entry->second));
  }
  return entry->second;
}

void Rules::spend(int64_t cost) {
  cost_ += cost;
  if (cost_ > kMaxCost) throw Error("it is too large: it needs fewer properties, choices or counted repetitions");
}

void Rules::prune() {
  // Rules mostly refer to their neighbours, on either side.
  for (bool has_grown = true; std::exchange(has_grown, false);) {
    const auto update = [&](Rule& rule) {
      if (!rule.can_match && can_match(rule.body)) has_grown = rule.can_match = true;
    };
    std::ranges::for_each(rules_, update);
    std::for_each(rules_.rbegin(), rules_.rend(), update);
  }
}

bool Rules::can_match(const Expression& expression) const {
  const auto matches = [this](const Expression& part) { return can_match(part); };
  switch (expression.kind) {
    case Expression::kCharacter: return !expression.characters.empty();
    case Expression::kSequence: return std::ranges::all_of(expression.parts, matches);
    case Expression::kChoice: return std::ranges::any_of(expression.parts, matches);
    case Expression::kRepeat: return expression.min == 0 || can_match(expression.parts.front());
    case Expression::kRule: return rules_[expression.rule].can_match;
    default: return true;
  }
}

std::string Rules::to_ebnf() {
  std::string out;
  for (size_t index = 0; index < rules_.size(); ++index) {
    if (!rules_[index].can_match) continue;
    write(rules_[index].body, out += format("{}{} ::= ", kPrefix, index));
    for (const Expression& next : rules_[index].follower) {
      write(next, out += " (= ");
      out += ')';
    }
    out += '\n';
  }
  return out;
}

void Rules::write(const Expression& expression, std::string& out) {
  const std::vector<Expression>& parts = expression.parts;
  switch (expression.kind) {
    case Expression::kText:
      spend(std::ssize(expression.text));
      out += quote(expression.text);
      return;
    case Expression::kCharacter:
      if (const std::optional<char> only = first_byte(expression)) return write(text({&*only, 1}), out);
      spend(cost_of(breadth_of(expression.characters), 1));
      return write_class(expression.characters, false, out);
    case Expression::kSequence:
      if (parts.empty()) out += R"("")";
      for (size_t i = 0, skippable = 0; i < parts.size(); ++i) {
        if (i > 0) out += ' ';
        // Each part that may be left out is tried from all before it.
        skippable = may_be_empty(parts[i]) ? skippable + 1 : 0;
        if (skippable > 1) spend(cost_of(Breadth::kNarrow, int(skippable)));
        const std::optional<char> follower = i + 1 < parts.size() ? first_byte(parts[i + 1]) : std::nullopt;
        parts[i].kind == Expression::kRepeat ? write_repeat(parts[i], follower, out) : write(parts[i], out);
      }
      return;
    case Expression::kChoice:
      for (std::string_view before = "("; const Expression& part : parts) {
        if (can_match(part)) write(part, out += std::exchange(before, " | "));
      }
      out += ')';
      return;
    case Expression::kRepeat: return write_repeat(expression, std::nullopt, out);
    case Expression::kRule: out += format("{}{}", kPrefix, expression.rule); return;
    case Expression::kVerbatim: out += expression.text; return;
  }
}

void Rules::write_repeat(const Expression& expression, std::optional<char> follower, std::string& out) {
  const Expression& part = expression.parts.front();
  if (expression.max == 0 || !can_match(part)) return write(text(""), out);
  const Breadth breadth = breadth_of(part.characters);
  const int count = expression.max == kUnbounded ? expression.min : expression.max - 1;
  // XGrammar counts the characters of a negated class, in place of unrolling it, if a byte outside it follows.
  if (breadth != Breadth::kNarrow && count > 1 && follower && !contains(part.characters, *follower)) {
    spend(cost_of(breadth, 1));
    write_class(part.characters, true, out);
  } else {
    spend(cost_of(breadth, count));
    const bool is_class = part.kind == Expression::kCharacter;
    write(part, out += is_class ? "" : "(");
    out += is_class ? "" : ")";
  }
  if (expression.max == kUnbounded) {
    out += expression.min == 0 ? "*" : expression.min == 1 ? "+" : format("{{{},}}", expression.min);
  } else {
    out += expression.min == 0 && expression.max == 1 ? "?" : format("{{{},{}}}", expression.min, expression.max);
  }
}

}  // namespace octavo::grammar
