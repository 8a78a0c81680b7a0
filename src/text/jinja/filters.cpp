// What may follow `|`.

#include <algorithm>
#include <charconv>
#include <cmath>

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace octavo::jinja {
namespace {

std::string_view text_of(const Call& call) { return to_str(call.heap, call.self).text(); }

// Python's reading of a number, if the whole text is one.
template <typename Number, typename... Base>
std::optional<Number> parse_number(std::string_view text, Base... base) {
  text = strip(text, Side::kBoth);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, base...);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

// Follows a path such as "function.name" or "0". None is the item itself.
Value pick(Heap& heap, Value item, const Value& path) {
  heap.step();
  if (path.is(Kind::kNone)) return item;
  if (!path.is(Kind::kString)) return get_item(heap, item, path);
  const std::string_view text = path.text();
  heap.read(text.size());
  for (size_t begin = 0, end = 0; begin <= text.size(); begin = end + 1) {
    end = std::min(text.find('.', begin), text.size());
    const std::string_view part = text.substr(begin, end - begin);
    const auto index = parse_number<uint64_t>(part);
    item = get_item(heap, item, index ? Value::integer(*index) : Value::string(part));
  }
  return item;
}

std::vector<Value> keys_of(Heap& heap, std::span<const Value> items, const Value& path, bool case_sensitive = true) {
  std::vector<Value> keys;
  for (const Value& item : items) {
    const Value key = pick(heap, item, path);
    keys.push_back(case_sensitive || !key.is(Kind::kString) ? key : heap.string(change_case(key.text(), Case::kLower)));
  }
  return keys;
}

// The arguments that `map` and `select` pass on.
Arguments after(const Call& call, size_t count) {
  const std::vector<Value>& all = call.arguments.positional;
  return {{all.begin() + std::min(count, all.size()), all.end()}, call.arguments.named};
}

Value map(const Call& call) {
  if (!call.self.truthy()) return call.heap.generator({});
  const Value* path = call.arguments.positional.empty() ? call.arguments.find("attribute") : nullptr;
  const Value* fallback = call.arguments.find("default");
  const Arguments rest = after(call, 1);
  std::vector<Value> results;
  for (const Value& item : iterate(call.heap, call.self)) {
    if (path == nullptr) {
      results.push_back(invoke(filter_named(call[0].text()), call.heap, item, rest));
      continue;
    }
    const Value picked = pick(call.heap, item, *path);
    results.push_back(picked.is(Kind::kUndefined) && fallback && !fallback->is(Kind::kNone) ? *fallback : picked);
  }
  return call.heap.generator(results);
}

template <bool kKeep, bool kByAttribute>
Value select(const Call& call) {
  if (!call.self.truthy()) return call.heap.generator({});
  const Value* test = call.find(kByAttribute ? 1 : 0);
  const Arguments rest = after(call, kByAttribute ? 2 : 1);
  std::vector<Value> kept;
  for (const Value& item : iterate(call.heap, call.self)) {
    const Value subject = pick(call.heap, item, kByAttribute ? call[0] : Value::none());
    const Value verdict = test == nullptr ? subject : invoke(test_named(test->text()), call.heap, subject, rest);
    if (verdict.truthy() == kKeep) kept.push_back(item);
  }
  return call.heap.generator(kept);
}

Value sort(const Call& call) {
  const std::span<const Value> items = iterate(call.heap, call.self);
  return sort_by(call.heap, items, keys_of(call.heap, items, call.get(2), call.flag(1)), call.flag(0));
}

Value dictsort(const Call& call) {
  const std::string_view by = call.optional_text(1).value_or("key");
  if (by != "key" && by != "value") throw TemplateError("dictsort sorts by key or by value");
  const std::vector<Value> pairs = pairs_of(call.heap, call.self);
  const Value column = Value::integer(by == "key" ? 0 : 1);
  return sort_by(call.heap, pairs, keys_of(call.heap, pairs, column, call.flag(0)), call.flag(2));
}

Value unique(const Call& call) {
  const std::span<const Value> items = iterate(call.heap, call.self);
  const std::vector<Value> keys = keys_of(call.heap, items, call.get(1), call.flag(0));
  Dict seen;
  std::vector<Value> kept;
  for (size_t i = 0; i < items.size(); ++i) {
    seen.set(call.heap, keys[i], Value::none());
    if (seen.entries().size() > kept.size()) kept.push_back(items[i]);
  }
  return call.heap.generator(kept);
}

template <bool kGreatest>
Value extreme(const Call& call) {
  const std::span<const Value> items = iterate(call.heap, call.self);
  if (items.empty()) return {};
  const std::vector<Value> keys = keys_of(call.heap, items, call.get(1), call.flag(0));
  size_t best = 0;
  for (size_t i = 1; i < items.size(); ++i) {
    if (less(call.heap, keys[kGreatest ? best : i], keys[kGreatest ? i : best])) best = i;
  }
  return items[best];
}

Value sum(const Call& call) {
  Value total = call.get(1, Value::integer(0));
  for (const Value& term : keys_of(call.heap, iterate(call.heap, call.self), call.get(0))) {
    total = apply(call.heap, Operator::kAdd, total, term);
  }
  return total;
}

Value join_filter(const Call& call) {
  const std::string_view separator = to_str(call.heap, call.get(0, Value::string(""))).text();
  return join(call.heap, keys_of(call.heap, iterate(call.heap, call.self), call.get(1)), separator);
}

Value first(const Call& call) {
  if (call.self.is(Kind::kString)) return get_item(call.heap, call.self, Value::integer(0));
  const std::span<const Value> items = iterate(call.heap, call.self);
  if (items.empty()) return {};
  if (call.self.is(Kind::kGenerator)) call.self.as<Generator>().rest = items.subspan(1);
  return items.front();
}

Value last(const Call& call) {
  if (call.self.is(Kind::kString)) return get_item(call.heap, call.self, Value::integer(-1));
  if (call.self.is(Kind::kGenerator)) call.self.mismatch("a list");
  const std::span<const Value> items = iterate(call.heap, call.self);
  return items.empty() ? Value() : items.back();
}

Value reverse(const Call& call) {
  const std::span<const Value> items = iterate(call.heap, call.self);
  const std::vector<Value> reversed(items.rbegin(), items.rend());
  if (call.self.is(Kind::kString)) return join(call.heap, reversed, "");
  return call.self.is(Kind::kGenerator) ? call.heap.list(reversed) : call.heap.generator(reversed);
}

Value items(const Call& call) {
  return call.heap.generator(call.self.is(Kind::kUndefined) ? std::vector<Value>() : pairs_of(call.heap, call.self));
}

Value count(const Call& call) { return Value::integer(length(call.heap, call.self)); }

Value or_default(const Call& call) {
  const bool replaced = call.self.is(Kind::kUndefined) || (call.flag(1) && !call.self.truthy());
  return replaced ? call.get(0, Value::string("")) : call.self;
}

template <Case kCase>
Value case_filter(const Call& call) {
  return call.heap.string(change_case(text_of(call), kCase));
}

Value trim(const Call& call) {
  return Value::string(strip(text_of(call), Side::kBoth, call.optional_text(0))).with_markup(call.self.is_markup());
}

Value escape(const Call& call) {
  return call.self.is_markup() ? call.self : call.heap.string(escape_html(text_of(call))).with_markup(true);
}

Value replace_filter(const Call& call) {
  const Value limit = call.get(2);
  return replace(call.heap, text_of(call), to_str(call.heap, call[0]).text(), to_str(call.heap, call[1]).text(),
                 limit.is(Kind::kNone) ? -1 : limit.integer());
}

// A width is a string, or a number of spaces.
std::string_view indentation(Heap& heap, const Value& width) {
  return (width.is(Kind::kString) ? width : apply(heap, Operator::kMultiply, Value::string(" "), width)).text();
}

Value indent(const Call& call) {
  const std::string_view margin = indentation(call.heap, call.get(0, Value::integer(4)));
  const std::string source = std::string(call.self.text()) + "\n";
  std::string_view rest = source;
  std::string text(call.flag(1) ? margin : "");
  text += take_line(rest, false);
  while (!rest.empty()) {
    call.heap.step();
    const std::string_view line = take_line(rest, false);
    text += '\n';
    if (!line.empty() || call.flag(2)) call.heap.append(text, margin);
    text += line;
  }
  return call.heap.string(text);
}

Value format_filter(const Call& call) {
  return format_percent(call.heap, text_of(call), Value::sequence(Kind::kTuple, call.arguments.positional));
}

// transformers' own, which unlike Jinja's keeps the order of keys and does not escape HTML.
Value tojson(const Call& call) {
  JsonStyle style{.ensure_ascii = call.flag(0), .sort_keys = call.flag(3)};
  if (!call.get(1).is(Kind::kNone)) {
    style.indent = indentation(call.heap, call[1]);
    style.item_separator = ",";
  }
  if (!call.get(2).is(Kind::kNone)) {
    const std::span<const Value> separators = iterate(call.heap, call[2]);
    if (separators.size() != 2) throw TemplateError("tojson takes two separators");
    style.item_separator = separators[0].text();
    style.key_separator = separators[1].text();
  }
  return to_json(call.heap, call.self, style);
}

std::optional<double> as_float(const Value& value) {
  value.require_defined();
  if (value.is_number()) return value.real();
  return value.is(Kind::kString) ? parse_number<double>(value.text()) : std::nullopt;
}

Value to_float(const Call& call) {
  const auto number = as_float(call.self);
  return number ? Value::real(*number) : call.get(0, Value::real(0));
}

Value to_int(const Call& call) {
  if (call.self.is_integral()) return Value::integer(call.self.integer());
  const Integer base = call.get(1, Value::integer(10)).integer();
  if (call.self.is(Kind::kString) && base >= 2 && base <= 36) {
    if (const auto whole = parse_number<int64_t>(call.self.text(), static_cast<int>(base)))
      return Value::integer(*whole);
  }
  const auto number = as_float(call.self);
  if (!number || !std::isfinite(*number)) return call.get(0, Value::integer(0));
  return Value::integer(truncate(Value::real(*number)));
}

Value absolute(const Call& call) {
  if (!call.self.is_integral()) return Value::real(std::abs(call.self.real()));
  return Value::integer(std::max(call.self.integer(), -call.self.integer()));
}

Value round(const Call& call) {
  const Integer digits = call.get(0, Value::integer(0)).integer();
  const std::string_view method = call.optional_text(1).value_or("common");
  if (digits < 0 || digits > 300) throw TemplateError("round's precision must be from 0 to 300");
  const double number = call.self.real();
  if (method == "common") {
    if (call.self.is_integral()) return Value::integer(call.self.integer());
    // Python rounds the exact decimal value, as printing does.
    return Value::real(parse_number<double>(format("{:.{}f}", number, static_cast<int>(digits))).value_or(number));
  }
  if (method != "ceil" && method != "floor") throw TemplateError("round's method must be common, ceil or floor");
  const double scale = std::pow(10.0, static_cast<double>(digits));
  return Value::real((method == "ceil" ? std::ceil(number * scale) : std::floor(number * scale)) / scale + 0.0);
}

constexpr Builtin kFilters[] = {
    {"abs", absolute},
    {"capitalize", case_filter<Case::kCapitalized>},
    {"count", count},
    {"d", or_default, {"default_value", "boolean"}},
    {"default", or_default, {"default_value", "boolean"}},
    {"dictsort", dictsort, {"case_sensitive", "by", "reverse"}},
    {"e", escape},
    {"escape", escape},
    {"first", first},
    {"float", to_float, {"default"}},
    {"format", format_filter, {"*"}},
    {"indent", indent, {"width", "first", "blank"}},
    {"int", to_int, {"default", "base"}},
    {"items", items},
    {"join", join_filter, {"d", "attribute"}},
    {"last", last},
    {"length", count},
    {"list", [](const Call& c) { return Value::sequence(Kind::kList, iterate(c.heap, c.self)); }},
    {"lower", case_filter<Case::kLower>},
    {"map", map, {"*"}},
    {"max", extreme<true>, {"case_sensitive", "attribute"}},
    {"min", extreme<false>, {"case_sensitive", "attribute"}},
    {"reject", select<false, false>, {"*"}},
    {"rejectattr", select<false, true>, {"*"}},
    {"replace", replace_filter, {"old", "new", "count"}},
    {"reverse", reverse},
    {"round", round, {"precision", "method"}},
    {"safe", [](const Call& c) { return to_str(c.heap, c.self).with_markup(true); }},
    {"select", select<true, false>, {"*"}},
    {"selectattr", select<true, true>, {"*"}},
    {"sort", sort, {"reverse", "case_sensitive", "attribute"}},
    {"string", [](const Call& c) { return to_str(c.heap, c.self); }},
    {"sum", sum, {"attribute", "start"}},
    {"title", case_filter<Case::kJinjaTitle>},
    {"tojson", tojson, {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {"trim", trim, {"chars"}},
    {"unique", unique, {"case_sensitive", "attribute"}},
    {"upper", case_filter<Case::kUpper>},
};

}  // namespace

const Builtin& filter_named(std::string_view name) {
  const Builtin* filter = find_builtin(kFilters, name);
  if (filter == nullptr) throw TemplateError("the filter {:.80?} is not supported", name);
  return *filter;
}

}  // namespace octavo::jinja
