#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "base/json_fwd.h"

namespace octavo::parsers {

// What parsers need to know of the functions that a request declares.
class Tools {
 public:
  // `schema` is the JSON Schema of its arguments, or null. What is malformed there says nothing.
  void add(const std::string& name, const Json* schema);

  bool has(const std::string& name) const { return parameters_.contains(name); }
  // The JsonTypes that a parameter may have: all if its schema names none, and a string if it has
  // no schema.
  uint8_t types_of(const std::string& name, const std::string& parameter) const;

 private:
  std::map<std::string, std::map<std::string, uint8_t>> parameters_;
};

}  // namespace octavo::parsers
