#include "text/grammar/json_syntax.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "text/grammar/regex.h"

namespace octavo::grammar {
namespace {

using Alias = std::pair<std::string_view, std::string_view>;

#define OCTAVO_DATE                                                                                 \
  R"([12]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))" \
  R"(|(19|20)(0[48]|[2468][048]|[13579][26])-02-29|2000-02-29)"
#define OCTAVO_TIME R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))"
#define OCTAVO_HOST R"([a-z0-9]+(-[a-z0-9]+)*(\.[a-z0-9]+(-[a-z0-9]+)*)*)"
#define OCTAVO_PATH R"((/([\w.~!$&'()*+,;=:@-]|%[0-9A-F]{2})*)*(\?[\w.~+=&/:-]*)?(#[\w.~/-]*)?)"

constexpr std::string_view kEmail = R"([A-Za-z0-9_+-]+(\.[A-Za-z0-9_+-]+)*@)" OCTAVO_HOST R"(\.[a-z]{2}[a-z]*)";
constexpr std::string_view kUri = R"([a-z][a-z0-9]*://)" OCTAVO_HOST R"((:[1-9]\d{0,3})?)" OCTAVO_PATH;
constexpr std::string_view kUriReference = R"(([a-z][a-z0-9]*://)" OCTAVO_HOST R"(|[\w.~-]*))" OCTAVO_PATH;

constexpr auto kFormats = std::to_array<Alias>({
    {"date", OCTAVO_DATE},
    {"time", OCTAVO_TIME},
    {"date-time", "(" OCTAVO_DATE ")T" OCTAVO_TIME},
    {"duration", R"(P(\d+W|(\d+D|\d+M(\d+D)?|\d+Y(\d+M(\d+D)?)?)|(\d+D)?T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S)))"},
    {"email", kEmail},
    {"idn-email", kEmail},
    {"hostname", OCTAVO_HOST},
    {"idn-hostname", OCTAVO_HOST},
    {"ipv4", R"(((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)\.){3}(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))"},
    {"ipv6", R"(([0-9a-f]{1,4}:){7}[0-9a-f]{1,4}|(:|([0-9a-f]{1,4}:){1,3})(:|(:[0-9a-f]{1,4}){1,4}))"},
    {"uri", kUri},
    {"iri", kUri},
    {"uri-reference", kUriReference},
    {"iri-reference", kUriReference},
    {"uri-template", R"(([\w.~/:?=&-]|\{\w+\})*)"},
    {"uuid", "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"},
    {"uuid4", "[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}"},
    {"json-pointer", "(/([^/~]|~[01])*)*"},
    {"relative-json-pointer", R"((0|[1-9]\d*)(#|(/([^/~]|~[01])*)*))"},
    {"regex", R"(\^?(([\w .-]|\\[dws.]|\[\w+\])[*+?]?)*\$?)"},
});

// Loops within loops are costly to count.
constexpr auto kCountableFormats = std::to_array<Alias>({
    {"email", R"(([\w+-]+@|[\w+-]+\.[\w+-]+@)([a-z0-9]+\.){1,3}[a-z]{2,6})"},
    {"hostname", R"(([a-z0-9]+\.){0,3}[a-z0-9]+)"},
    {"uri", R"(https?://([a-z0-9][a-z0-9-]*\.){1,3}[a-z]{2,6}/[\w./~?=&+:-]*)"},
});

constexpr auto kLookaheads = std::to_array<Alias>({
    {R"(^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$)", R"(^-?\d+(\.\d+)?$)"},
    {R"(^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$)", kEmail},
});

constexpr int kIntegerDigits = 19;
constexpr int kExactDigits = 15;  // A double tells all numbers of so many digits apart.
constexpr int64_t kMostListed = 1000;
constexpr int64_t kLargestStep = 100;

Characters must_be_escaped() { return {{0, 0x1F}, {'"', '"'}, {'\\', '\\'}}; }

Expression whole(std::string_view pattern) { return parse_regex(pattern, Margins::kNone); }

Expression escaped(Expression regex) {
  if (regex.kind != Expression::kCharacter) {
    for (Expression& part : regex.parts) part = escaped(std::move(part));
    return regex;
  }
  std::vector<Expression> spellings = {one_of(without(regex.characters, must_be_escaped()))};
  if (contains(regex.characters, kLastCharacter)) return spellings.front();
  constexpr std::string_view kValues = "\"\\\n\r\t\b\f";
  for (size_t i = 0; i < kValues.size(); ++i) {
    if (contains(regex.characters, kValues[i])) spellings.push_back(text(std::string{'\\', R"("\nrtbf)"[i]}));
  }
  return choice(std::move(spellings));
}

Expression digits(int min, int max) { return repeat(one_of({{'0', '9'}}), min, max); }

Expression any_fraction(int decimals) {
  return decimals == 0 ? text("") : maybe(sequence({text("."), digits(1, decimals)}));
}

// Both have the same length, and `point` digits before their point, which they do not spell.
Expression digits_between(const std::string& low, const std::string& high, int point) {
  if (low.empty()) return text("");
  const int size = int(low.size());
  const std::string zeros(size - 1, '0');
  const std::string nines(size - 1, '9');
  const bool is_from_zero = low == '0' + zeros;
  Expression rest;
  if (is_from_zero && high == '9' + nines) {
    rest = point > 0 ? sequence({digits(point, point), any_fraction(size - point)}) : digits(1, size);
  } else {
    const auto then = [&](int first, int last, const std::string& from, const std::string& to) {
      return first > last ? choice({}) : sequence({one_of({{first, last}}), digits_between(from, to, point - 1)});
    };
    rest = low[0] == high[0]
               ? then(low[0], low[0], low.substr(1), high.substr(1))
               : choice({then(low[0], low[0], low.substr(1), nines), then(low[0] + 1, high[0] - 1, zeros, nines),
                         then(high[0], high[0], zeros, high.substr(1))});
  }
  if (point == 0) rest = sequence({text("."), std::move(rest)});
  return point <= 0 && is_from_zero ? maybe(std::move(rest)) : rest;
}

// The bounds are in units of the last of the decimals. Without `high`, there are kExactDigits before the point.
Expression magnitudes(int64_t low, std::optional<int64_t> high, int decimals) {
  if (high && *high < low) return choice({});
  const std::string from = format("{:0{}}", low, decimals + 1);
  const std::string to = high ? format("{:0{}}", *high, decimals + 1)
                              : std::string(decimals == 0 ? kIntegerDigits : kExactDigits + decimals, '9');
  const int shortest = int(from.size()) - decimals;
  const int longest = int(to.size()) - decimals;
  if (shortest == longest) return digits_between(from, to, shortest);
  return choice({digits_between(from, std::string(from.size(), '9'), shortest),
                 sequence({one_of({{'1', '9'}}), digits(shortest, longest - 2), any_fraction(decimals)}),
                 digits_between('1' + std::string(to.size() - 1, '0'), to, longest)});
}

// As many as leave the bounds exact.
int decimals_for(const NumberBounds& bounds) {
  int decimals = bounds.is_integer ? 0 : kExactDigits - 1;
  for (const auto& bound : {bounds.low, bounds.high}) {
    const long double size = bound ? std::abs(bound->value) : 0;
    if (size >= 1 && size < 1e16L) decimals = std::clamp(kExactDigits - 1 - int(std::log10(size)), 0, decimals);
  }
  return decimals;
}

// The first number of units within a bound. `inward` is 1 for the lower one and -1 for the upper.
// Nullopt if it is beyond all that `magnitudes` spells, and so no bound.
std::optional<int64_t> first_within(const std::optional<NumberBounds::Bound>& bound, int inward, int decimals) {
  if (!bound || -inward * bound->value >= (decimals == 0 ? 1e19L : 1e16L)) return std::nullopt;
  constexpr long double kLimit = 9.2e18L;
  const long double scaled = bound->value * std::pow(10.0L, decimals);
  if (inward * scaled > (decimals == 0 ? kLimit : 1e15L)) throw Error("a bound is too large");
  int64_t units = std::llround(std::clamp(scaled, -kLimit, kLimit)) - inward;
  for (;; units += inward) {
    // Readers take decimals for the nearest double.
    const long double value = decimals == 0 ? units : static_cast<long double>(double(units) / std::pow(10, decimals));
    if (inward * value > inward * bound->value || (value == bound->value && !bound->is_exclusive)) return units;
  }
}

// A rule for each remainder of the digits so far.
Expression positive_multiples(int64_t step, Rules& rules) {
  std::vector<Expression> remainders(step);
  for (Expression& rule : remainders) rule = rules.declare();
  const auto next_digit = [&](int64_t remainder, int first) {
    std::vector<Expression> ways;
    for (int digit = first; digit <= 9; ++digit) {
      ways.push_back(sequence({text(std::to_string(digit)), remainders[(remainder * 10 + digit) % step]}));
    }
    return choice(std::move(ways));
  };
  for (int64_t i = 0; i < step; ++i) rules.define(remainders[i], repeat(next_digit(i, 0), i == 0 ? 0 : 1, 1));
  return next_digit(0, 1);
}

Expression multiples(std::optional<int64_t> low, std::optional<int64_t> high, int64_t step, Rules& rules) {
  std::vector<Expression> numbers;
  if (low && high && *high / step - *low / step <= kMostListed) {
    for (int64_t i = *low / step; i <= *high / step; ++i) {
      if (*low <= i * step && i * step <= *high) numbers.push_back(text(std::to_string(i * step)));
    }
    return choice(std::move(numbers));
  }
  if (step > kLargestStep || (high && *high < int64_t{1} << 31) || low.value_or(0) > step) {
    throw Error("with these bounds it can only be enforced if they hold at most {} multiples", kMostListed);
  }
  if (high) return multiples(std::max(low.value_or(0), -step * kMostListed / 2), step * kMostListed / 2, step, rules);
  const Expression positive = rules.add(positive_multiples(step, rules));
  return choice(
      {positive, low.value_or(0) <= 0 ? text("0") : choice({}), low ? choice({}) : sequence({text("-"), positive})});
}

}  // namespace

Expression json_space(Rules& rules) {
  return rules.shared("space", [&](const Expression& self) {
    rules.set_follower(self, rules.add(whole(R"(["{}\[\]0-9-]|true|false|null)")));
    return whole(R"(( |\n[ \t]{0,24})?)");
  });
}

Expression any_json_string(Rules& rules) {
  const Expression rest = rules.shared("rest of a string", [&](const Expression& self) {
    rules.set_follower(self, whole(R"([,:}\] \n])"));
    // Half of a surrogate pair is no text, so those characters are written as they are.
    const Expression escape = rules.add(whole(R"(["\\/bfnrt]|u([0-9a-cA-CefEF][0-9a-fA-F]|[dD][0-7])[0-9a-fA-F]{2})"));
    return choice(
        {text("\""), sequence({one_of(complement(must_be_escaped())), self}), sequence({text("\\"), escape, self})});
  });
  return sequence({text("\""), rest});
}

Expression json_string_of(const Expression& regex) { return sequence({text("\""), escaped(regex), text("\"")}); }

std::optional<std::string_view> regex_of_format(std::string_view name, bool has_max_length) {
  const auto* countable = std::ranges::find(kCountableFormats, name, &Alias::first);
  if (has_max_length && countable != kCountableFormats.end()) return countable->second;
  const auto* found = std::ranges::find(kFormats, name, &Alias::first);
  return found == kFormats.end() ? std::nullopt : std::optional(found->second);
}

std::string_view without_lookaheads(std::string_view pattern) {
  const auto* found = std::ranges::find(kLookaheads, pattern, &Alias::first);
  return found == kLookaheads.end() ? pattern : found->second;
}

bool NumberBounds::admit(long double value) const {
  if (low && (value < low->value || (value == low->value && low->is_exclusive))) return false;
  if (high && (value > high->value || (value == high->value && high->is_exclusive))) return false;
  return !is_integer || std::fmod(value, static_cast<long double>(step)) == 0;
}

Expression json_number(const NumberBounds& bounds, Rules& rules) {
  const int decimals = decimals_for(bounds);
  const std::optional<int64_t> low = first_within(bounds.low, 1, decimals);
  const std::optional<int64_t> high = first_within(bounds.high, -1, decimals);
  if (bounds.step > 1) return multiples(low, high, bounds.step, rules);
  const auto show = [](std::optional<int64_t> bound) { return bound ? std::to_string(*bound) : ""; };
  return rules.shared(format("{}..{} {} {}", show(low), show(high), decimals, bounds.is_integer), [&](const auto&) {
    if (!low && !high) {
      return whole(bounds.is_integer ? R"(0|-?[1-9]\d{0,18})" : R"(-?(0|[1-9]\d{0,18})(\.\d{1,20})?([eE][+-]?\d\d?)?)");
    }
    const Expression negative =
        magnitudes(std::max<int64_t>(-high.value_or(0), 1), low ? std::optional(-*low) : low, decimals);
    return choice({magnitudes(std::max<int64_t>(low.value_or(0), 0), high, decimals), sequence({text("-"), negative})});
  });
}

}  // namespace octavo::grammar
