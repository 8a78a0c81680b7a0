// The methods of strings, lists, dicts and loops.

#include <utf8proc.h>

#include <algorithm>

#include "base/utf8.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace octavo::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

// Searching the reversed bytes keeps the time linear.
size_t search_back(std::string_view text, std::string_view part) {
  const size_t at = search(std::string(text.rbegin(), text.rend()), std::string(part.rbegin(), part.rend()));
  return at == kNowhere ? at : text.size() - at - part.size();
}

// The subject, between the arguments `start` and `end`.
std::string_view window(const Call& call) {
  if (call.find(1) == nullptr) return call.self.text();
  return get_slice(call.heap, call.self, call[1], call.get(2), Value::none()).text();
}

void add_part(Heap& heap, std::vector<Value>& parts, std::string_view part) {
  heap.check_size(parts.size() * sizeof(Value));
  parts.push_back(Value::string(part));
}

template <Side kSide>
Value split_on_space(Heap& heap, std::string_view text, Integer limit) {
  std::vector<Value> parts;
  for (text = strip(text, kSide); !text.empty(); text = strip(text, kSide)) {
    size_t cut = kSide == Side::kLeft ? 0 : text.size();
    const size_t far_end = text.size() - cut;
    const auto read = kSide == Side::kLeft ? next_character : previous_character;
    for (size_t at = cut; at != far_end && !is_space(read(text, at));) cut = at;
    if (limit-- == 0) cut = far_end;
    add_part(heap, parts, kSide == Side::kLeft ? text.substr(0, cut) : text.substr(cut));
    text = kSide == Side::kLeft ? text.substr(cut) : text.substr(0, cut);
  }
  if (kSide == Side::kRight) std::ranges::reverse(parts);
  return heap.list(parts);
}

template <Side kSide>
Value split(const Call& call) {
  const std::string_view text = call.self.text();
  const auto separator = call.optional_text(0);
  Integer limit = call.get(1, Value::integer(-1)).integer();
  if (!separator) return split_on_space<kSide>(call.heap, text, limit);
  if (separator->empty()) throw TemplateError("{}'s separator is empty", call.builtin.name);
  // From the right, the same search runs over the reversed bytes.
  const auto oriented = [](std::string_view s) {
    return kSide == Side::kLeft ? std::string(s) : std::string(s.rbegin(), s.rend());
  };
  const std::string haystack = oriented(text);
  const std::string needle = oriented(*separator);
  std::vector<Value> parts;
  for (size_t begin = 0; begin <= text.size();) {
    const size_t end = limit-- == 0 ? text.size() : std::min(jinja::search(haystack, needle, begin), text.size());
    add_part(call.heap, parts, text.substr(kSide == Side::kLeft ? begin : text.size() - end, end - begin));
    begin = end + needle.size();
  }
  if (kSide == Side::kRight) std::ranges::reverse(parts);
  return call.heap.list(parts);
}

Value split_lines(const Call& call) {
  std::vector<Value> lines;
  for (std::string_view rest = call.self.text(); !rest.empty();)
    add_part(call.heap, lines, take_line(rest, call.flag(0)));
  return call.heap.list(lines);
}

template <Side kSide>
Value partition(const Call& call) {
  const std::string_view text = call.self.text();
  std::string_view separator = call[0].text();
  if (separator.empty()) throw TemplateError("{}'s separator is empty", call.builtin.name);
  size_t at = kSide == Side::kLeft ? search(text, separator) : search_back(text, separator);
  if (at == kNowhere) {
    at = kSide == Side::kLeft ? text.size() : 0;
    separator = "";
  }
  return call.heap.sequence(Kind::kTuple, std::array{Value::string(text.substr(0, at)), Value::string(separator),
                                                     Value::string(text.substr(at + separator.size()))});
}

template <Side kSide, bool kRequired>
Value find(const Call& call) {
  const std::string_view text = window(call);
  const size_t at = kSide == Side::kLeft ? search(text, call[0].text()) : search_back(text, call[0].text());
  const size_t start = text.data() - call.self.text().data();
  if (at != kNowhere) return Value::integer(count_characters(call.self.text().substr(0, start + at)));
  if (kRequired) throw TemplateError("substring not found");
  return Value::integer(-1);
}

Value count_parts(const Call& call) {
  const std::string_view text = window(call);
  const std::string_view part = call[0].text();
  if (part.empty()) return Value::integer(count_characters(text) + 1);
  size_t count = 0;
  for (size_t at = search(text, part); at != kNowhere; at = search(text, part, at + part.size())) ++count;
  call.heap.step(count);
  return Value::integer(count);
}

template <Side kSide>
bool has_affix(std::string_view text, std::string_view affix) {
  return kSide == Side::kLeft ? text.starts_with(affix) : text.ends_with(affix);
}

template <Side kSide>
Value test_affixes(const Call& call) {
  const std::string_view text = window(call);
  const std::span<const Value> affixes = call[0].is(Kind::kTuple) ? call[0].items() : std::span(&call[0], 1);
  return Value::boolean(std::ranges::any_of(affixes, [&](const Value& affix) {
    call.heap.read(affix.text().size() + 16);
    return has_affix<kSide>(text, affix.text());
  }));
}

template <Side kSide>
Value remove_affix(const Call& call) {
  const std::string_view text = call.self.text();
  const size_t size = has_affix<kSide>(text, call[0].text()) ? call[0].text().size() : 0;
  return Value::string(text.substr(kSide == Side::kLeft ? size : 0, text.size() - size));
}

template <Side kSide>
Value strip_method(const Call& call) {
  return Value::string(strip(call.self.text(), kSide, call.optional_text(0))).with_markup(call.self.is_markup());
}

template <Case kCase>
Value case_method(const Call& call) {
  return call.heap.string(change_case(call.self.text(), kCase));
}

template <bool (*kTest)(char32_t)>
Value all_characters(const Call& call) {
  const std::string_view text = call.self.text();
  for (size_t offset = 0; offset < text.size();) {
    if (!kTest(next_character(text, offset))) return Value::boolean(false);
  }
  return Value::boolean(!text.empty());
}

template <utf8proc_category_t kFirst, utf8proc_category_t kLast = kFirst>
bool in_categories(char32_t character) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(character));
  return category >= kFirst && category <= kLast;
}

constexpr auto kIsLetter = in_categories<UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO>;

bool is_alphanumeric(char32_t c) {
  return kIsLetter(c) || in_categories<UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO>(c);
}

Value join_method(const Call& call) {
  const std::span<const Value> items = iterate(call.heap, call[0]);
  for (const Value& item : items) {
    if (!item.is(Kind::kString)) item.mismatch("a string");
  }
  return join(call.heap, items, call.self.text());
}

Value replace_method(const Call& call) {
  return replace(call.heap, call.self.text(), call[0].text(), call[1].text(),
                 call.get(2, Value::integer(-1)).integer());
}

constexpr Builtin kStringMethods[] = {
    {"capitalize", case_method<Case::kCapitalized>},
    {"count", count_parts, {"sub", "start", "end"}},
    {"endswith", test_affixes<Side::kRight>, {"suffix", "start", "end"}},
    {"find", find<Side::kLeft, false>, {"sub", "start", "end"}},
    {"format", [](const Call& c) { return format_braces(c.heap, c.self.text(), c.arguments); }, {"*"}},
    {"index", find<Side::kLeft, true>, {"sub", "start", "end"}},
    {"isalnum", all_characters<is_alphanumeric>},
    {"isalpha", all_characters<kIsLetter>},
    {"isdigit", all_characters<in_categories<UTF8PROC_CATEGORY_ND>>},
    {"islower", [](const Call& c) { return Value::boolean(has_case(c.self.text(), Case::kLower)); }},
    {"isspace", all_characters<is_space>},
    {"isupper", [](const Call& c) { return Value::boolean(has_case(c.self.text(), Case::kUpper)); }},
    {"join", join_method, {"iterable"}},
    {"lower", case_method<Case::kLower>},
    {"lstrip", strip_method<Side::kLeft>, {"chars"}},
    {"partition", partition<Side::kLeft>, {"sep"}},
    {"removeprefix", remove_affix<Side::kLeft>, {"prefix"}},
    {"removesuffix", remove_affix<Side::kRight>, {"suffix"}},
    {"replace", replace_method, {"old", "new", "count"}},
    {"rfind", find<Side::kRight, false>, {"sub", "start", "end"}},
    {"rindex", find<Side::kRight, true>, {"sub", "start", "end"}},
    {"rpartition", partition<Side::kRight>, {"sep"}},
    {"rsplit", split<Side::kRight>, {"sep", "maxsplit"}},
    {"rstrip", strip_method<Side::kRight>, {"chars"}},
    {"split", split<Side::kLeft>, {"sep", "maxsplit"}},
    {"splitlines", split_lines, {"keepends"}},
    {"startswith", test_affixes<Side::kLeft>, {"prefix", "start", "end"}},
    {"strip", strip_method<Side::kBoth>, {"chars"}},
    {"title", case_method<Case::kTitle>},
    {"upper", case_method<Case::kUpper>},
};

Value count_items(const Call& call) {
  return Value::integer(
      std::ranges::count_if(call.self.items(), [&](const Value& item) { return equal(call.heap, item, call[0]); }));
}

Value index_of_item(const Call& call) {
  const std::span<const Value> items = call.self.items();
  const auto found = std::ranges::find_if(items, [&](const Value& item) { return equal(call.heap, item, call[0]); });
  if (found == items.end()) throw TemplateError("the item is not in the list");
  return Value::integer(found - items.begin());
}

Value copy(const Call& call) { return call.self; }

constexpr Builtin kListMethods[] = {
    {"copy", copy},
    {"count", count_items, {"value"}},
    {"index", index_of_item, {"value"}},
};

Value get_or_default(const Call& call) {
  const Value* value = call.self.as<Dict>().find(call.heap, call[0]);
  return value != nullptr ? *value : call.get(1);
}

Value values(const Call& call) {
  std::vector<Value> items;
  for (const auto& [key, value] : call.self.as<Dict>().entries()) items.push_back(value);
  return call.heap.sequence(Kind::kView, items);
}

constexpr Builtin kDictMethods[] = {
    {"copy", copy},
    {"get", get_or_default, {"key", "default"}},
    {"items", [](const Call& c) { return c.heap.sequence(Kind::kView, pairs_of(c.heap, c.self)); }},
    {"keys", [](const Call& c) { return Value::sequence(Kind::kView, iterate(c.heap, c.self)); }},
    {"values", values},
};

Value cycle(const Call& call) {
  const std::vector<Value>& choices = call.arguments.positional;
  if (choices.empty()) throw TemplateError("cycle needs more arguments");
  return choices[call.self.as<Loop>().index % choices.size()];
}

Value changed(const Call& call) {
  const Value now = call.heap.list(call.arguments.positional);
  const std::optional<Value> before = std::exchange(call.self.as<Loop>().last_changed, now);
  return Value::boolean(!before || !equal(call.heap, *before, now));
}

constexpr Builtin kLoopMethods[] = {{"changed", changed, {"*"}}, {"cycle", cycle, {"*"}}};

}  // namespace

const Builtin* find_method(Kind kind, std::string_view name) {
  switch (kind) {
    case Kind::kString: return find_builtin(kStringMethods, name);
    case Kind::kList:
    case Kind::kTuple: return find_builtin(kListMethods, name);
    case Kind::kDict: return find_builtin(kDictMethods, name);
    case Kind::kLoop: return find_builtin(kLoopMethods, name);
    default: return nullptr;
  }
}

bool is_mutator(Kind kind, std::string_view name) {
  return kind == Kind::kDict &&
         (name == "clear" || name == "pop" || name == "popitem" || name == "setdefault" || name == "update");
}

Value join(Heap& heap, std::span<const Value> items, std::string_view separator) {
  heap.step(items.size());
  std::string text;
  for (std::string_view before; const Value& item : items) {
    heap.append(text, std::exchange(before, separator));
    heap.append(text, to_str(heap, item).text());
  }
  return heap.string(text);
}

Value replace(Heap& heap, std::string_view text, std::string_view old_part, std::string_view new_part, Integer count) {
  std::string result;
  size_t done = 0;
  for (size_t at = search(text, old_part); at != kNowhere && count-- != 0;) {
    heap.step();
    heap.append(result, text.substr(done, at - done));
    heap.append(result, new_part);
    done = at + old_part.size();
    if (done == text.size()) break;
    at = old_part.empty() ? done + offset_of(text.substr(done), 1) : search(text, old_part, done);
  }
  heap.append(result, text.substr(done));
  return heap.string(result);
}

}  // namespace octavo::jinja
