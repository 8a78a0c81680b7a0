#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"

namespace octavo {

// Typed reading of config.json and its like. A null counts as absent. A missing or mistyped field
// throws LoadError naming the file, the field and the value.
//
// T is bool, int, double, std::string, or a vector of one of the last three. A lone value
// reads as a list of one, and 4096.0 reads as an int.
class Config {
 public:
  static Config load(const std::filesystem::path& file);
  // `origin` names the text in errors.
  static Config parse(std::string_view text, std::string origin);
  static Config of(Json object, std::string origin);

  // Fills in the fields that are left out. One that is null stays so, unless its default is an object.
  Config with_defaults(const Config& defaults) const;
  Config with_defaults(std::string_view json) const { return with_defaults(parse(json, "defaults")); }

  template <typename T>
  std::optional<T> find(std::string_view key) const;
  template <typename T>
  T get(std::string_view key) const;
  template <typename T>
  T get(std::string_view key, T fallback) const {
    return find<T>(key).value_or(std::move(fallback));
  }
  // An int that must be at least 1.
  int size(std::string_view key, std::optional<int> fallback = std::nullopt) const;

  const Json& json() const { return *object_; }
  bool has(std::string_view key) const;
  // Whether the field is there, and is written as `json`.
  bool is(std::string_view key, std::string_view json) const;
  std::vector<std::string> keys() const;
  std::optional<Config> child(std::string_view key) const;
  // The objects of a list, which must be there.
  std::vector<Config> children(std::string_view key) const;

  // Throws LoadError: "<file>: <key> is <its value>: <reason>".
  [[noreturn]] void refuse(std::string_view key, std::string_view reason) const;

 private:
  Config(std::shared_ptr<const Json> object, std::string origin, std::string prefix);

  std::shared_ptr<const Json> object_;
  std::string origin_;
  std::string prefix_;  // The keys that lead to a child, as in "rope_scaling.".
};

}  // namespace octavo
