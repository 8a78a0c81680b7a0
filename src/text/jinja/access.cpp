// The part of operators.h that looks inside values.

#include <algorithm>

#include "base/utf8.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/strings.h"

namespace octavo::jinja {
namespace {

std::optional<Value> loop_attribute(const Loop& loop, std::string_view name) {
  const size_t count = loop.items.size();
  if (name == "index0") return Value::integer(loop.index);
  if (name == "index") return Value::integer(loop.index + 1);
  if (name == "first") return Value::boolean(loop.index == 0);
  if (name == "last") return Value::boolean(loop.index + 1 == count);
  if (name == "length") return Value::integer(count);
  if (name == "revindex") return Value::integer(count - loop.index);
  if (name == "revindex0") return Value::integer(count - loop.index - 1);
  if (name == "depth") return Value::integer(loop.depth + 1);
  if (name == "depth0") return Value::integer(loop.depth);
  if (name == "previtem" && loop.index > 0) return loop.items[loop.index - 1];
  if (name == "nextitem" && loop.index + 1 < count) return loop.items[loop.index + 1];
  return std::nullopt;
}

// Python's getattr.
std::optional<Value> own_attribute(Heap& heap, const Value& owner, std::string_view name) {
  if (const Builtin* method = find_method(owner.kind(), name)) {
    return make_function(
        heap, [&heap, method, owner](const Arguments& arguments) { return invoke(*method, heap, owner, arguments); });
  }
  if (owner.is(Kind::kLoop)) return loop_attribute(owner.as<Loop>(), name);
  if (owner.is(Kind::kNamespace) && !name.starts_with('_')) {
    if (const Value* member = owner.as<Dict>().find(heap, Value::string(name))) return *member;
  }
  return std::nullopt;
}

std::optional<Value> own_item(Heap& heap, const Value& owner, const Value& key) {
  if (owner.is(Kind::kDict) && !key.is(Kind::kList) && !key.is(Kind::kDict)) {
    if (const Value* item = owner.as<Dict>().find(heap, key)) return *item;
  }
  if (!key.is_integral() || !(owner.is_indexable() || owner.is(Kind::kString))) return std::nullopt;
  const auto count = static_cast<Integer>(length(heap, owner));
  const Integer index = key.integer() + (key.integer() < 0 ? count : 0);
  if (index < 0 || index >= count) return std::nullopt;
  if (owner.has_items()) return owner.items()[index];
  const std::string_view rest = owner.text().substr(offset_of(owner.text(), index));
  return Value::string(rest.substr(0, offset_of(rest, 1)));
}

}  // namespace

std::span<const Value> iterate(Heap& heap, const Value& value) {
  if (value.has_items()) return value.items();
  if (value.is(Kind::kGenerator)) return std::exchange(value.as<Generator>().rest, {});
  std::vector<Value> items;
  if (value.is(Kind::kDict)) {
    for (const auto& [key, item] : value.as<Dict>().entries()) items.push_back(key);
  } else if (value.is(Kind::kString)) {
    heap.check_size(length(heap, value) * sizeof(Value));
    for (std::string_view rest = value.text(); !rest.empty(); rest.remove_prefix(items.back().text().size())) {
      items.push_back(Value::string(rest.substr(0, offset_of(rest, 1))));
    }
  } else if (!value.is(Kind::kUndefined)) {
    value.mismatch("something to loop over");
  }
  return heap.list(items).items();
}

size_t length(Heap& heap, const Value& value) {
  if (value.has_items()) return value.items().size();
  switch (value.kind()) {
    case Kind::kUndefined: return 0;
    case Kind::kString: heap.read(value.text().size()); return count_characters(value.text());
    case Kind::kDict: return value.as<Dict>().entries().size();
    case Kind::kLoop: return value.as<Loop>().items.size();
    default: value.mismatch("something with a length");
  }
}

std::vector<Value> pairs_of(Heap& heap, const Value& dict) {
  if (!dict.is(Kind::kDict)) dict.mismatch("a dict");
  std::vector<Value> pairs;
  for (const auto& [key, value] : dict.as<Dict>().entries()) pairs.push_back(heap.pair(key, value));
  return pairs;
}

Value get_attribute(Heap& heap, const Value& owner, std::string_view name) {
  owner.require_defined();
  if (const auto attribute = own_attribute(heap, owner, name)) return *attribute;
  if (is_mutator(owner.kind(), name)) return Value::undefined(name);
  return own_item(heap, owner, Value::string(name)).value_or(Value::undefined(name));
}

Value get_item(Heap& heap, const Value& owner, const Value& key) {
  owner.require_defined();
  if (const auto item = own_item(heap, owner, key)) return *item;
  if (!key.is(Kind::kString)) return Value::undefined("an item");
  return own_attribute(heap, owner, key.text()).value_or(Value::undefined(key.text()));
}

Value get_slice(Heap& heap, const Value& owner, const Value& start, const Value& stop, const Value& step) {
  if (!owner.is_indexable() && !owner.is(Kind::kString)) owner.mismatch("a list or a string to slice");
  const auto count = static_cast<Integer>(length(heap, owner));
  const Integer stride = step.is(Kind::kNone) ? 1 : step.integer();
  if (stride == 0) throw TemplateError("a slice's step cannot be zero");
  const Integer low = stride < 0 ? -1 : 0;
  const Integer high = count + low;
  const auto resolve = [&](const Value& bound, Integer fallback) {
    if (bound.is(Kind::kNone)) return fallback;
    return std::clamp(bound.integer() + (bound.integer() < 0 ? count : 0), low, high);
  };
  const Integer first = resolve(start, stride < 0 ? high : low);
  const Integer last = resolve(stop, stride < 0 ? low : high);
  if (stride == 1) {
    const size_t size = std::max<Integer>(last - first, 0);
    if (owner.has_items()) return Value::sequence(owner.kind(), owner.items().subspan(first, size));
    const std::string_view rest = owner.text().substr(offset_of(owner.text(), first));
    return Value::string(rest.substr(0, offset_of(rest, size))).with_markup(owner.is_markup());
  }
  const std::span<const Value> items = iterate(heap, owner);
  std::vector<Value> chosen;
  for (Integer i = first; stride < 0 ? i > last : i < last; i += stride) chosen.push_back(items[i]);
  return owner.has_items() ? heap.sequence(owner.kind(), chosen) : join(heap, chosen, "");
}

}  // namespace octavo::jinja
