// Python's values, as far as a template can see them.

#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace octavo::jinja {

// Holds any integer of a Json. Arithmetic that overflows it is an error.
using Integer = __int128;

enum class Kind : uint8_t {
  kUndefined,
  kNone,
  kBool,
  kInteger,
  kFloat,
  kString,
  // These have items().
  kList,
  kTuple,
  kRange,
  kView,  // What a dict's items(), keys() and values() return.
  // These are objects.
  kDict,
  kNamespace,
  kGenerator,
  kLoop,
  kFunction,
};

struct Object {
  virtual ~Object() = default;
};

// Free space after a string or a list, which Heap::concatenate fills.
struct Slack {
  char* begin;
  char* end;
};

// Owns nothing: it points into a Heap, the template or the input, all of which outlive it. So it is
// cheap to copy, and neither a cycle nor a deep nest of values is any trouble to free.
class Value {
 public:
  Value() = default;

  // `name` is what was looked up, for the error if the value is used.
  static Value undefined(std::string_view name) { return {Kind::kUndefined, name.data(), name.size()}; }
  static Value none() { return {Kind::kNone, nullptr, 0}; }
  static Value boolean(bool value) { return {Kind::kBool, value}; }
  static Value integer(Integer value) { return {Kind::kInteger, value}; }
  static Value real(double value) {
    Value result(Kind::kFloat, 0);
    result.real_ = value;
    return result;
  }
  // The text must be UTF-8.
  static Value string(std::string_view text) { return {Kind::kString, text.data(), text.size()}; }
  static Value sequence(Kind kind, std::span<const Value> items) { return {kind, items.data(), items.size()}; }
  static Value object(Kind kind, Object& object) {
    Value result(kind, 0);
    result.object_ = &object;
    return result;
  }

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_integral() const { return is(Kind::kInteger) || is(Kind::kBool); }
  bool is_number() const { return is_integral() || is(Kind::kFloat); }
  bool has_items() const { return kind_ >= Kind::kList && kind_ <= Kind::kView; }
  bool is_indexable() const { return has_items() && !is(Kind::kView); }
  bool truthy() const;
  // As Python names it.
  std::string_view type_name() const;

  // These throw TemplateError for a value of another type.
  Integer integer() const { return is_integral() ? integer_ : mismatch("an integer"); }
  double real() const {
    return is(Kind::kFloat) ? real_ : static_cast<double>(is_integral() ? integer_ : mismatch("a number"));
  }
  std::string_view text() const {
    if (!is(Kind::kString)) mismatch("a string");
    return {static_cast<const char*>(span_.data), span_.size};
  }
  std::span<const Value> items() const {
    if (!has_items()) mismatch("a list");
    return {static_cast<const Value*>(span_.data), span_.size};
  }
  void require_defined() const;
  [[noreturn]] Integer mismatch(std::string_view expected) const;

  // The kind must be T's.
  template <typename T = Object>
  T& as() const {
    return static_cast<T&>(*object_);
  }

  // A string that the `safe` filter has marked escapes the HTML of whatever is added to it.
  bool is_markup() const { return markup_; }
  Value with_markup(bool markup) const {
    Value result = *this;
    result.markup_ = markup;
    return result;
  }

 private:
  friend class Heap;

  struct Span {
    const void* data;
    size_t size;
  };

  Value(Kind kind, const void* data, size_t size) : span_{data, size}, kind_(kind) {}
  Value(Kind kind, Integer value) : integer_(value), kind_(kind) {}

  union {
    Span span_{};
    Integer integer_;
    double real_;
    Object* object_;
  };
  Slack* slack_ = nullptr;
  Kind kind_ = Kind::kUndefined;
  bool markup_ = false;
};

}  // namespace octavo::jinja
