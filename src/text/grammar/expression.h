// Context-free grammars over code points, and their spelling in XGrammar's EBNF.

#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace octavo::grammar {

inline constexpr char32_t kLastCharacter = 0x10FFFF;
inline constexpr int kUnbounded = std::numeric_limits<int>::max();
inline constexpr int kMaxCount = 100'000;  // Of a repetition that has a bound.

// Inclusive ranges. Those that the functions below return are sorted and apart.
using Characters = std::vector<std::pair<char32_t, char32_t>>;

Characters complement(Characters set);
Characters without(const Characters& set, const Characters& removed);
bool contains(const Characters& set, char32_t character);

struct Expression {
  enum Kind : uint8_t { kText, kCharacter, kSequence, kChoice, kRepeat, kRule, kVerbatim };

  Kind kind = kText;
  std::string text;  // UTF-8, or for kVerbatim EBNF.
  Characters characters;
  std::vector<Expression> parts;
  int min = 0;  // Of a repeat.
  int max = 0;
  size_t rule = 0;
};

Expression text(std::string_view utf8);
Expression one_of(const Characters& set);  // Never a surrogate, which UTF-8 lacks.
Expression sequence(std::vector<Expression> parts);
Expression choice(std::vector<Expression> parts);  // Of no parts, it matches nothing.
Expression repeat(Expression part, int min, int max);
Expression maybe(Expression part);
Expression verbatim(std::string ebnf);

// In EBNF.
std::string quote(std::string_view utf8);

// How much of a vocabulary must be tried at a place in a grammar. The values are costs, in bytes of a literal.
enum class Breadth : uint16_t { kNarrow = 4, kWords = 100, kText = 400 };

// Of so many such places in a row.
int64_t cost_of(Breadth breadth, int count);

class Rules {
 public:
  static constexpr std::string_view kPrefix = "octavo-";  // Of their names, before the index.

  // Each returns a reference to the rule. One that is only declared matches nothing.
  Expression declare();
  Expression add(Expression body);
  // Made once for each name. `make` is given the reference, for recursion.
  Expression shared(const std::string& name, const std::function<Expression(const Expression&)>& make);

  void define(const Expression& rule, Expression body) { rules_[rule.rule].body = std::move(body); }
  // What always comes after the rule. It only makes masks quicker to compute.
  void set_follower(const Expression& rule, Expression next) { rules_[rule.rule].follower = {std::move(next)}; }

  // Throws Error once the grammar is too large to compile in some seconds.
  void spend(int64_t cost);

  // Leaves out whatever can never be completed, so that no output runs into a dead end.
  void prune();
  // After `prune`.
  bool can_match(const Expression& expression) const;
  std::string to_ebnf();

 private:
  struct Rule {
    Expression body = choice({});
    std::vector<Expression> follower;  // One at most.
    bool can_match = false;
  };

  void write(const Expression& expression, std::string& out);
  void write_repeat(const Expression& expression, std::optional<char> follower, std::string& out);

  std::vector<Rule> rules_;
  std::map<std::string, Expression> shared_;
  int64_t cost_ = 0;
};

}  // namespace octavo::grammar
