#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json_fwd.h"
#include "base/token.h"

namespace octavo::server {

// A value in a request's body, which knows its name there. Null is the same as absent. Reading it
// as the wrong type throws SchemaError, naming the field and the value.
class Field {
 public:
  // The whole body, which must be an object.
  static Field parse(std::string_view body);
  // An object of a URL's parameters. Each is JSON or else a string, and one that is repeated is a list.
  static Field parse_query(std::string_view query);
  static Field of(std::shared_ptr<const Json> body) { return {std::move(body), ""}; }

  explicit operator bool() const { return json_ != nullptr; }
  // Null if absent. Valid while any field of the body is.
  const Json* json() const { return json_.get(); }
  // As in "messages[2].content".
  const std::string& path() const { return path_; }

  bool is_string() const;
  bool is_number() const;
  bool is_list() const;
  bool is_object() const;
  // Whether it is the value that this JSON spells.
  bool equals(std::string_view text) const;
  // As JSON of one line, in ASCII.
  std::string spelling() const;

  // Of an object or a list; whatever is not there is absent.
  Field operator[](std::string_view key) const;
  size_t size() const;
  Field item(size_t index) const;
  std::vector<Field> items() const;
  std::vector<std::pair<std::string_view, Field>> members() const;

  // Of a list, or a lone one.
  std::vector<std::string> strings() const;

  // For bool, int, uint64_t (negative numbers wrap), double, std::string and std::vector<TokenId>.
  template <typename Value>
  Value as() const;

  template <typename Value>
  Value value_or(Value fallback) const {
    return *this ? as<Value>() : std::move(fallback);
  }

  // Leaves the target alone if absent.
  template <typename Value>
  void read(Value& target) const {
    if (*this) target = as<Value>();
  }
  template <typename Value>
  void read(std::optional<Value>& target) const {
    if (*this) target = as<Value>();
  }

  // Throws SchemaError: "PATH must be EXPECTED, not VALUE".
  [[noreturn]] void refuse_type(std::string_view expected) const;
  // Throws InvalidArgument: "PATH is VALUE, but REASON".
  [[noreturn]] void refuse(std::string_view reason) const;

 private:
  Field(std::shared_ptr<const Json> json, std::string path) : json_(std::move(json)), path_(std::move(path)) {}

  Field child(const Json* json, std::string path) const;
  std::string path_of(std::string_view key) const;
  std::string top_level_name() const;

  std::shared_ptr<const Json> json_;
  std::string path_;
};

template <>
bool Field::as() const;
template <>
int Field::as() const;
template <>
uint64_t Field::as() const;
template <>
double Field::as() const;
template <>
std::string Field::as() const;
template <>
std::vector<TokenId> Field::as() const;

}  // namespace octavo::server
