// Filters, tests, methods and global functions. All are rows of tables, called in one way.

#pragma once

#include <array>
#include <optional>

#include "text/jinja/objects.h"

namespace octavo::jinja {

struct Call;

struct Builtin {
  std::string_view name;
  Value (*function)(const Call&);
  // After the subject. The one name "*" takes any arguments.
  std::array<std::string_view, 4> parameters{};
};

struct Call {
  // A parameter by its position, however it was passed, or nullptr.
  const Value* find(size_t index) const;
  // One that is required.
  const Value& operator[](size_t index) const;
  Value get(size_t index, const Value& fallback = Value::none()) const;
  bool flag(size_t index) const { return get(index).truthy(); }
  // A string that may be left out or none.
  std::optional<std::string_view> optional_text(size_t index) const;

  const Builtin& builtin;
  Heap& heap;
  const Value& self;  // What is filtered or tested, or whose method this is.
  const Arguments& arguments;
};

Value invoke(const Builtin& builtin, Heap& heap, const Value& self, const Arguments& arguments);

// Or nullptr.
const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name);
const Builtin* find_method(Kind kind, std::string_view name);
const Builtin* find_global(std::string_view name);

// These throw TemplateError if there is none.
const Builtin& filter_named(std::string_view name);
const Builtin& test_named(std::string_view name);

// Whether it is a method that would change a dict, which the sandbox hides, with any item of that name.
bool is_mutator(Kind kind, std::string_view name);

// Of the items as strings.
Value join(Heap& heap, std::span<const Value> items, std::string_view separator);

// A negative count replaces all.
Value replace(Heap& heap, std::string_view text, std::string_view old_part, std::string_view new_part, Integer count);

}  // namespace octavo::jinja
