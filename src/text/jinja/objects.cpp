#include "text/jinja/objects.h"

#include "text/jinja/operators.h"

namespace octavo::jinja {

size_t Dict::position_of(Heap& heap, const Value& key) const {
  if (key.is(Kind::kList) || key.is(Kind::kDict)) throw TemplateError("a {} cannot be a key", key.type_name());
  if (key.is(Kind::kString) && entries_.size() > kMaxUnindexed) {
    heap.read(key.text().size());
    const auto found = string_positions_.find(key.text());
    return found == string_positions_.end() ? entries_.size() : found->second;
  }
  size_t position = 0;
  while (position < entries_.size() && !equal(heap, entries_[position].first, key)) ++position;
  return position;
}

const Value* Dict::find(Heap& heap, const Value& key) const {
  const size_t position = position_of(heap, key);
  return position < entries_.size() ? &entries_[position].second : nullptr;
}

void Dict::set(Heap& heap, const Value& key, const Value& value) {
  const size_t position = position_of(heap, key);
  if (position < entries_.size()) {
    entries_[position].second = value;
    return;
  }
  heap.reserve(2 * sizeof(Entry));
  entries_.emplace_back(key, value);
  if (position < kMaxUnindexed) return;
  for (size_t i = position == kMaxUnindexed ? 0 : position; i <= position; ++i) {
    if (entries_[i].first.is(Kind::kString)) string_positions_.emplace(entries_[i].first.text(), i);
  }
}

const Value* Arguments::find(std::string_view name) const {
  for (const auto& [key, value] : named) {
    if (key == name) return &value;
  }
  return nullptr;
}

Value make_function(Heap& heap, Function::Body body) {
  return Value::object(Kind::kFunction, heap.make<Function>(std::move(body)));
}

}  // namespace octavo::jinja
