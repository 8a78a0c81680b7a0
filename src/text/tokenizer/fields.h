// Typed members of the objects in a tokenizer's files. A null member counts as absent. Throws Error.

#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/json.h"

namespace octavo::tokenizer {

// Or nullptr.
inline const Json* find_field(const Json& object, std::string_view key) {
  if (!object.is_object()) throw Error("expected an object with {}, not {}", key, excerpt(object));
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

inline const Json& field(const Json& object, std::string_view key) {
  const Json* value = find_field(object, key);
  if (value == nullptr) throw Error("{} is missing from {}", key, excerpt(object));
  return *value;
}

inline std::string string_field(const Json& object, std::string_view key,
                                const std::optional<std::string>& fallback = std::nullopt) {
  if (fallback && find_field(object, key) == nullptr) return *fallback;
  const Json& value = field(object, key);
  if (!value.is_string()) throw Error("{} must be a string, not {}", key, excerpt(value));
  return value.get_ref<const std::string&>();
}

inline bool flag_field(const Json& object, std::string_view key, bool fallback = false) {
  const Json* value = find_field(object, key);
  if (value == nullptr) return fallback;
  if (!value->is_boolean()) throw Error("{} must be true or false, not {}", key, excerpt(*value));
  return value->get<bool>();
}

// Empty if it is absent.
inline std::span<const Json> list_field(const Json& object, std::string_view key) {
  const Json* value = find_field(object, key);
  if (value == nullptr) return {};
  if (!value->is_array()) throw Error("{} must be a list, not {}", key, excerpt(*value));
  return value->get_ref<const Json::array_t&>();
}

// An empty object if there is no such file.
inline Json read_optional_object(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!std::filesystem::exists(path, ignored)) return Json::object();
  Json json = read_json_file(path);
  if (!json.is_object()) throw LoadError("{}: expected an object, not {}", path.string(), excerpt(json));
  return json;
}

// Turns an Error of `read` into a LoadError that names the file.
template <typename Read>
auto reading(const std::filesystem::path& path, const Read& read) {
  try {
    return read();
  } catch (const LoadError&) {
    throw;
  } catch (const Error& error) {
    throw LoadError("{}: {}", path.string(), error.what());
  }
}

}  // namespace octavo::tokenizer
