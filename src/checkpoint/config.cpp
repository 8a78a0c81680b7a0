#include "checkpoint/config.h"

#include <cmath>
#include <limits>
#include <vector>

#include "base/error.h"
#include "base/file.h"
#include "base/json.h"

namespace octavo {
namespace {

const Json* field(const Json& object, std::string_view key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

// `read` gives nothing for a value of another type.
template <typename T>
struct Type;

template <>
struct Type<bool> {
  static std::string name() { return "true or false"; }
  static std::optional<bool> read(const Json& value) {
    return value.is_boolean() ? std::optional(value.get<bool>()) : std::nullopt;
  }
};

template <>
struct Type<double> {
  static std::string name() { return "a number"; }
  static std::optional<double> read(const Json& value) {
    return value.is_number() ? std::optional(value.get<double>()) : std::nullopt;
  }
};

template <>
struct Type<int> {
  static std::string name() { return "a 32-bit integer"; }
  static std::optional<int> read(const Json& value) {
    using Limits = std::numeric_limits<int>;
    const auto number = Type<double>::read(value);
    if (!number || *number != std::trunc(*number) || *number < Limits::min() || *number > Limits::max()) {
      return std::nullopt;
    }
    return static_cast<int>(*number);
  }
};

template <>
struct Type<std::string> {
  static std::string name() { return "a string"; }
  static std::optional<std::string> read(const Json& value) {
    return value.is_string() ? std::optional(value.get<std::string>()) : std::nullopt;
  }
};

template <typename T>
struct Type<std::vector<T>> {
  static std::string name() { return Type<T>::name() + " or a list of them"; }
  static std::optional<std::vector<T>> read(const Json& value) {
    if (value.is_object()) return std::nullopt;
    std::vector<T> list;
    for (const Json& element : value) {  // A lone value iterates as a list of one.
      auto item = Type<T>::read(element);
      if (!item) return std::nullopt;
      list.push_back(std::move(*item));
    }
    return list;
  }
};

}  // namespace

Config::Config(std::shared_ptr<const Json> object, std::string origin, std::string prefix)
    : object_(std::move(object)), origin_(std::move(origin)), prefix_(std::move(prefix)) {}

Config Config::load(const std::filesystem::path& file) { return parse(read_file(file), file.string()); }

Config Config::parse(std::string_view text, std::string origin) {
  Json object;
  try {
    object = parse_python_json(text);
  } catch (const Error& error) {
    throw LoadError("{}: {}", origin, error.what());
  }
  return of(std::move(object), std::move(origin));
}

Config Config::of(Json object, std::string origin) {
  if (!object.is_object()) throw LoadError("{}: expected a JSON object, not {}", origin, excerpt(object));
  return {std::make_shared<const Json>(std::move(object)), std::move(origin), ""};
}

Config Config::with_defaults(const Config& defaults) const {
  Json object = *object_;
  for (const auto& [key, value] : defaults.object_->get_ref<const Json::object_t&>()) {
    if (value.is_object() ? !has(key) : !object.contains(key)) object[key] = value;
  }
  return {std::make_shared<const Json>(std::move(object)), origin_, prefix_};
}

template <typename T>
std::optional<T> Config::find(std::string_view key) const {
  const Json* value = field(*object_, key);
  if (value == nullptr) return std::nullopt;
  auto result = Type<T>::read(*value);
  if (!result) refuse(key, "expected " + Type<T>::name());
  return result;
}

template <typename T>
T Config::get(std::string_view key) const {
  auto result = find<T>(key);
  if (!result) refuse(key, "expected " + Type<T>::name());
  return std::move(*result);
}

int Config::size(std::string_view key, std::optional<int> fallback) const {
  const int value = fallback ? get<int>(key, *fallback) : get<int>(key);
  if (value < 1) refuse(key, "it must be at least 1");
  return value;
}

bool Config::has(std::string_view key) const { return field(*object_, key) != nullptr; }

bool Config::is(std::string_view key, std::string_view json) const {
  const Json* value = field(*object_, key);
  return value != nullptr && *value == parse_python_json(json);
}

std::vector<std::string> Config::keys() const {
  std::vector<std::string> names;
  for (const auto& [key, value] : object_->get_ref<const Json::object_t&>()) names.push_back(key);
  return names;
}

std::optional<Config> Config::child(std::string_view key) const {
  const Json* value = field(*object_, key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_object()) refuse(key, "expected an object");
  return Config({object_, value}, origin_, format("{}{}.", prefix_, key));
}

std::vector<Config> Config::children(std::string_view key) const {
  const Json* list = field(*object_, key);
  if (list == nullptr || !list->is_array()) refuse(key, "expected a list of objects");
  std::vector<Config> result;
  for (const Json& element : *list) {
    if (!element.is_object()) refuse(key, "expected a list of objects");
    result.push_back(Config({object_, &element}, origin_, format("{}{}[{}].", prefix_, key, result.size())));
  }
  return result;
}

void Config::refuse(std::string_view key, std::string_view reason) const {
  const auto found = object_->find(key);
  throw LoadError("{}: {}{} is {}: {}", origin_, prefix_, key, found == object_->end() ? "missing" : excerpt(*found),
                  reason);
}

template std::optional<bool> Config::find(std::string_view) const;
template std::optional<int> Config::find(std::string_view) const;
template std::optional<double> Config::find(std::string_view) const;
template std::optional<std::string> Config::find(std::string_view) const;
template std::optional<std::vector<int>> Config::find(std::string_view) const;
template std::optional<std::vector<std::string>> Config::find(std::string_view) const;
template bool Config::get(std::string_view) const;
template int Config::get(std::string_view) const;
template double Config::get(std::string_view) const;
template std::string Config::get(std::string_view) const;
template std::vector<int> Config::get(std::string_view) const;
template std::vector<double> Config::get(std::string_view) const;
template std::vector<std::string> Config::get(std::string_view) const;

}  // namespace octavo
