#include "text/grammar/regex.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <optional>
#include <set>

#include "base/error.h"
#include "base/utf8.h"

namespace octavo::grammar {
namespace {

constexpr size_t kMaxPatternBytes = 1 << 15;
constexpr int kMaxGroupDepth = 32;

// The characters of \d, \w, \s or their capitals: those that surely are, or if `generous` all that may be.
std::optional<Characters> shorthand(char name, bool generous) {
  if (name == 'D' || name == 'W' || name == 'S') {
    return complement(shorthand(char(name - 'A' + 'a'), !generous).value_or(Characters()));
  }
  if (name == 's' && !generous) return Characters{{'\t', '\r'}, {' ', ' '}};
  if (name == 's') {
    return Characters{{'\t', '\r'},     {0x1C, ' '},      {0x85, 0x85},     {0xA0, 0xA0},
                      {0x1680, 0x1680}, {0x2000, 0x200A}, {0x2028, 0x2029}, {0x202F, 0x202F},
                      {0x205F, 0x205F}, {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};
  }
  if (name != 'd' && name != 'w') return std::nullopt;
  Characters set = {{'0', '9'}};
  if (name == 'w') set.insert(set.end(), {{'A', 'Z'}, {'_', '_'}, {'a', 'z'}});
  if (generous) set.emplace_back(0x80, kLastCharacter);
  return set;
}

// Anchors come out as verbatim "^" and "$".
class Parser {
 public:
  explicit Parser(std::string_view pattern) : rest_(pattern) {}

  Expression read_all() {
    Expression regex = read_choice(0);
    if (!rest_.empty()) throw Error("a ')' closes nothing");
    return regex;
  }

 private:
  bool take(std::string_view literal) {
    const bool found = rest_.starts_with(literal);
    if (found) rest_.remove_prefix(literal.size());
    return found;
  }

  char32_t next(std::string_view inside) {
    if (rest_.empty()) throw Error("it ends inside {}", inside);
    size_t size = 0;
    const char32_t character = next_character(rest_, size);
    rest_.remove_prefix(size);
    return character;
  }

  // Of exactly `digits` digits, unless that is 0.
  std::optional<uint32_t> take_number(int base, size_t digits = 0) {
    const std::string_view span = digits == 0 ? rest_ : rest_.substr(0, digits);
    uint32_t value = std::numeric_limits<uint32_t>::max();
    const char* begin = std::to_address(span.begin());
    const size_t size = std::from_chars(begin, std::to_address(span.end()), value, base).ptr - begin;
    if (size == 0 || size < digits) return std::nullopt;
    rest_.remove_prefix(size);
    return value;
  }

  Expression read_choice(int depth) {
    if (depth > kMaxGroupDepth) throw Error("groups may only be nested {} deep", kMaxGroupDepth);
    std::vector<Expression> branches;
    do {
      std::vector<Expression> parts;
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') parts.push_back(read_repeat(depth));
      branches.push_back(sequence(std::move(parts)));
    } while (take("|"));
    return choice(std::move(branches));
  }

  Expression read_repeat(int depth) {
    if (take_counts()) throw Error("a quantifier has nothing to repeat");
    Expression atom = read_atom(depth);
    const auto counts = take_counts();
    if (!counts) return atom;
    take("?");  // Laziness changes which match is found, not whether there is one.
    return repeat(std::move(atom), counts->first, counts->second);
  }

  std::optional<std::pair<int, int>> take_counts() {
    if (take("*")) return {{0, kUnbounded}};
    if (take("+")) return {{1, kUnbounded}};
    if (take("?")) return {{0, 1}};
    const std::string_view start = rest_;
    if (!take("{")) return std::nullopt;
    const std::optional<uint32_t> min = take_number(10);
    const std::optional<uint32_t> max = take(",") ? take_number(10) : min;
    if (!take("}") || (!min && !max)) {
      rest_ = start;  // The brace stands for itself.
      return std::nullopt;
    }
    if (!min) throw Error("a count needs its lower bound");
    if (std::max(*min, max.value_or(0)) > kMaxCount) throw Error("a count may be {} at most", kMaxCount);
    if (max && *max < *min) throw Error("a count's bounds are out of order");
    return {{*min, max.value_or(kUnbounded)}};
  }

  Expression read_atom(int depth) {
    if (take("^") || take("\\A")) return verbatim("^");
    if (take("$") || take("\\Z") || take("\\z")) return verbatim("$");
    if (take(".")) return one_of(complement({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}));
    if (take("[")) return read_class();
    if (!take("(")) return one_of(read_member(false));
    if (take("?=") || take("?!") || take("?<=") || take("?<!")) throw Error("lookarounds are not supported");
    if (take("?<") || take("?P<")) {
      while (!take(">")) next("a group's name");
    } else if (take("?") && !take(":")) {
      throw Error("flags and special groups are not supported");
    }
    Expression group = read_choice(depth + 1);
    if (!take(")")) throw Error("a group is not closed");
    return group;
  }

  Expression read_class() {
    const bool is_negated = take("^");
    if (rest_.starts_with(']')) throw Error("a class may not begin with ']': escape it");
    const auto is_single = [](const Characters& set) { return set.size() == 1 && set[0].first == set[0].second; };
    Characters set;
    while (!take("]")) {
      Characters member = read_member(is_negated);
      if (is_single(member) && !rest_.starts_with("-]") && take("-")) {
        const Characters last = read_member(is_negated);
        if (!is_single(last) || last[0].first < member[0].first) throw Error("a class has a bad range");
        member[0].second = last[0].first;
      }
      set.insert(set.end(), member.begin(), member.end());
    }
    return one_of(is_negated ? complement(set) : set);
  }

  Characters read_member(bool generous) {
    char32_t c = next("a class");
    if (c != '\\') return {{c, c}};
    c = next("an escape");
    if (c >= 0x80 || std::isalnum(int(c)) == 0) return {{c, c}};
    if (std::optional<Characters> set = shorthand(char(c), generous)) return *set;
    c = read_escaped(char(c));
    return {{c, c}};
  }

  char32_t read_escaped(char name) {
    if (const size_t index = std::string_view("tnvfr").find(name); index != std::string_view::npos) return '\t' + index;
    if (name == '0' && !take_number(10)) return 0;
    if (name != 'x' && name != 'u') throw Error("\\{} is not supported", name);
    const bool is_braced = take("{");
    const std::optional<uint32_t> code = take_number(16, is_braced ? 0 : name == 'x' ? 2 : 4);
    if (!code || *code > kLastCharacter || (is_braced && !take("}"))) throw Error("\\{} has a bad code", name);
    return *code;
  }

  std::string_view rest_;
};

bool has_anchor(const Expression& regex) {
  return regex.kind == Expression::kVerbatim || std::ranges::any_of(regex.parts, has_anchor);
}

// Removes the anchors at one end, and gives each branch that has none there a margin if asked.
void settle_end(Expression& regex, bool is_start, bool has_margin) {
  if (regex.kind == Expression::kChoice) {
    for (Expression& branch : regex.parts) settle_end(branch, is_start, has_margin);
  } else if (regex.kind == Expression::kSequence && !regex.parts.empty()) {
    settle_end(is_start ? regex.parts.front() : regex.parts.back(), is_start, has_margin);
    regex = sequence(std::move(regex.parts));
  } else if (regex.text == (is_start ? "^" : "$")) {
    regex = sequence({});
  } else if (has_margin) {
    const Expression margin = repeat(one_of(complement({})), 0, kUnbounded);
    regex = is_start ? sequence({margin, regex}) : sequence({regex, margin});
  }
}

class Matcher {
 public:
  using Offsets = std::set<size_t>;

  explicit Matcher(std::string_view utf8) : text_(utf8) {}

  // Where the matches end that begin at the offsets.
  Offsets advance(const Expression& regex, Offsets from) {
    steps_ += from.size() + 1;
    if (steps_ > kMaxSteps) throw Error("it is too intricate to test a value against");
    Offsets ends;
    switch (regex.kind) {
      case Expression::kCharacter:
        for (size_t offset : from) {
          if (offset < text_.size() && contains(regex.characters, next_character(text_, offset))) ends.insert(offset);
        }
        return ends;
      case Expression::kChoice:
        for (const Expression& branch : regex.parts) ends.merge(advance(branch, from));
        return ends;
      case Expression::kRepeat:
        for (int count = 0; !from.empty(); ++count) {
          if (count >= regex.min) std::erase_if(from, [&](size_t offset) { return !ends.insert(offset).second; });
          if (count == regex.max) break;
          from = advance(regex.parts.front(), std::move(from));
        }
        return ends;
      default:
        for (const Expression& part : regex.parts) from = advance(part, std::move(from));
        return from;
    }
  }

 private:
  static constexpr size_t kMaxSteps = 100'000;

  std::string_view text_;
  size_t steps_ = 0;
};

// The fewest and the most characters of a match, up to kUnbounded.
std::pair<int64_t, int64_t> lengths_of(const Expression& regex) {
  if (regex.kind == Expression::kCharacter) return {1, 1};
  const bool is_choice = regex.kind == Expression::kChoice;
  int64_t least = is_choice ? kUnbounded : 0;
  int64_t most = 0;
  for (const Expression& part : regex.parts) {
    const auto [low, high] = lengths_of(part);
    least = is_choice ? std::min(least, low) : least + low;
    most = is_choice ? std::max(most, high) : most + high;
  }
  if (regex.kind == Expression::kRepeat) {
    least *= regex.min;
    most *= regex.max;
  }
  return {std::min<int64_t>(least, kUnbounded), std::min<int64_t>(most, kUnbounded)};
}

// Parts that can vary without end share the room that the others leave. The last of them make up the minimum.
Expression sequence_with_length(std::vector<Expression> parts, int min, int max) {
  std::vector<std::pair<int64_t, int64_t>> lengths;
  int64_t least = 0;
  for (const Expression& part : parts) least += lengths.emplace_back(lengths_of(part)).first;
  if (least > max) return choice({});
  std::vector<size_t> order(parts.size());
  for (size_t i = 0; i < order.size(); ++i) order[i] = i;
  std::ranges::stable_sort(order, {}, [&](size_t i) { return lengths[i].second - lengths[i].first; });
  int64_t room = max - least;
  for (int64_t left = std::ssize(order); const size_t i : order) {
    if (max == kUnbounded) break;
    lengths[i].second = std::min(lengths[i].second, lengths[i].first + room / left--);
    room -= lengths[i].second - lengths[i].first;
  }
  int64_t lacking = std::max<int64_t>(min - least, 0);
  for (size_t rank = order.size(); rank-- > 0;) {
    const auto [low, high] = lengths[order[rank]];
    const int64_t extra = std::min(lacking, high - low);
    lacking -= extra;
    parts[order[rank]] = with_length(parts[order[rank]], int(low + extra), int(high));
  }
  return lacking > 0 ? choice({}) : sequence(std::move(parts));
}

Expression repeat_with_length(const Expression& regex, int min, int max) {
  const Expression& part = regex.parts.front();
  const auto [low, high] = lengths_of(part);
  if (low != high && regex.max != 1) {
    // How many there are and how long each is must be settled apart.
    const int count = std::min(regex.max, std::max(regex.min, max == kUnbounded ? max : int(std::sqrt(max))));
    const int fewest = std::max(regex.min, int(min > 0));
    if (count < std::max(fewest, 1)) return min == 0 ? text("") : choice({});
    const int each = fewest == 0 ? 0 : (min + fewest - 1) / fewest;
    return repeat(with_length(part, each, max == kUnbounded ? max : max / count), fewest, count);
  }
  if (low != high) return repeat(with_length(part, min, max), std::max(regex.min, int(min > 0)), 1);
  return repeat(part, std::max(regex.min, int((min + low - 1) / low)),
                max == kUnbounded ? regex.max : std::min(regex.max, int(max / low)));
}

}  // namespace

Expression parse_regex(std::string_view pattern, Margins margins) {
  if (pattern.size() > kMaxPatternBytes) throw Error("a pattern may have {} bytes at most", kMaxPatternBytes);
  Expression regex = Parser(pattern).read_all();
  const bool has_margins = margins == Margins::kAny || (margins == Margins::kIfAnchored && has_anchor(regex));
  settle_end(regex, true, has_margins);
  settle_end(regex, false, has_margins);
  if (has_anchor(regex)) throw Error("anchors are only supported at its ends");
  return regex;
}

bool matches(const Expression& regex, std::string_view utf8) {
  return Matcher(utf8).advance(regex, {0}).contains(utf8.size());
}

Expression with_length(const Expression& regex, int min, int max) {
  const auto [least, most] = lengths_of(regex);
  if (min <= least && most <= max) return regex;
  if (most < min || max < least || max < min) return choice({});
  if (regex.kind == Expression::kSequence) return sequence_with_length(regex.parts, min, max);
  if (regex.kind == Expression::kRepeat) return repeat_with_length(regex, min, max);
  std::vector<Expression> branches;
  branches.reserve(regex.parts.size());
  for (const Expression& branch : regex.parts) branches.push_back(with_length(branch, min, max));
  return choice(std::move(branches));
}

}  // namespace octavo::grammar
