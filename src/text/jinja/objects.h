// The values that have an identity. A Heap owns them.

#pragma once

#include <functional>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "text/jinja/heap.h"

namespace octavo::jinja {

// Keeps its keys' order. A namespace is one too.
class Dict : public Object {
 public:
  using Entry = std::pair<Value, Value>;

  const std::vector<Entry>& entries() const { return entries_; }
  // Or nullptr.
  const Value* find(Heap& heap, const Value& key) const;
  void set(Heap& heap, const Value& key, const Value& value);

 private:
  static constexpr size_t kMaxUnindexed = 8;

  size_t position_of(Heap& heap, const Value& key) const;

  std::vector<Entry> entries_;
  std::unordered_map<std::string_view, size_t> string_positions_;
};

// What `map`, `select` and their like return. As in Python it is always true, has no length and
// can be read only once.
struct Generator : Object {
  explicit Generator(std::span<const Value> items) : rest(items) {}

  std::span<const Value> rest;
};

// The variable `loop`.
struct Loop : Object {
  std::span<const Value> items;
  size_t index = 0;
  int depth = 0;
  std::optional<Value> last_changed;
  Value recurse;  // A function, if the loop is recursive.
};

struct Arguments {
  const Value* find(std::string_view name) const;

  std::vector<Value> positional;
  std::vector<std::pair<std::string_view, Value>> named;
};

struct Function : Object {
  using Body = std::function<Value(const Arguments&)>;

  explicit Function(Body function) : body(std::move(function)) {}

  Body body;
};

Value make_function(Heap& heap, Function::Body body);

}  // namespace octavo::jinja
