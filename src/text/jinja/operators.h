// Python's operators, and member access as Jinja's sandbox allows it. They throw TemplateError where
// Python raises.

#pragma once

#include "text/jinja/objects.h"
#include "text/jinja/syntax.h"

namespace octavo::jinja {

// Any operator but `and` and `or`, which do not always evaluate both sides.
Value apply(Heap& heap, Operator op, const Value& left, const Value& right);

bool equal(Heap& heap, const Value& left, const Value& right);
bool less(Heap& heap, const Value& left, const Value& right);

// Python's int, of a number.
Integer truncate(const Value& number);

// A list of `items`, in the stable order of their `keys`.
Value sort_by(Heap& heap, std::span<const Value> items, std::span<const Value> keys, bool reverse);

// What a loop over the value visits. Uses up a generator.
std::span<const Value> iterate(Heap& heap, const Value& value);
size_t length(Heap& heap, const Value& value);
// The (key, value) tuples of a dict.
std::vector<Value> pairs_of(Heap& heap, const Value& dict);

// `owner.name` prefers a method to an item, and `owner[key]` an item to a method.
Value get_attribute(Heap& heap, const Value& owner, std::string_view name);
Value get_item(Heap& heap, const Value& owner, const Value& key);
// A bound that is left out is none.
Value get_slice(Heap& heap, const Value& owner, const Value& start, const Value& stop, const Value& step);

}  // namespace octavo::jinja
