// Reads a JSON Schema as a union of cases, each free of references and combinators.

#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"

namespace octavo::grammar {

// A value must satisfy all of them.
using Schemas = std::vector<const Json*>;

enum Types : uint8_t {
  kNull = 1,
  kBoolean = 2,
  kInteger = 4,
  kFraction = 8,
  kString = 16,
  kArray = 32,
  kObject = 64,
  kNumber = kInteger | kFraction,
  kAnyType = 127,
};

Types type_of(const Json& value);

// A keyword of some schema.
struct Keyword {
  const Json* schema;
  std::string_view name;
  const Json* value;
};

// One way to satisfy some schemas: by all that these say of the value itself and of its members.
struct Case {
  std::vector<Keyword> find(std::string_view name) const;
  // Those that `type` allows.
  uint8_t types() const;
  // What `enum` and `const` allow, if there is one.
  std::optional<std::vector<const Json*>> values() const;

  // An object has only the properties that are named here, in this order; or if there is no list, any.
  std::optional<std::vector<std::string>> listed_properties() const;
  std::vector<std::string> required_properties() const;

  Schemas schemas;
  std::vector<Keyword> rivals;  // The other branches of each oneOf, which the value must not satisfy.
};

// Every method throws Error, naming the keyword and its place, if it is malformed or cannot be enforced.
class SchemaReader {
 public:
  // `root` must outlive this.
  explicit SchemaReader(const Json& root);

  std::vector<Case> cases_of(const Schemas& schemas);
  // What the value of a property must satisfy.
  Schemas of_property(const Case& of, const std::string& name);

  [[noreturn]] void refuse(const Keyword& keyword, std::string_view reason) const;
  // Bounds the work that a small schema can cause.
  void spend(size_t steps);

 private:
  struct Place {
    const Json* parent = nullptr;
    std::string key;
  };

  void index(const Json& json);
  std::string path_of(const Json* json) const;
  void check(const Json& schema) const;
  const Json* resolve(const Keyword& reference) const;

  void expand(const Json* schema, std::vector<Case>& cases, Schemas& trail);
  void branch(const Keyword& keyword, std::vector<Case>& cases, Schemas& trail);
  std::vector<Case> expand_all(const Schemas& schemas);
  bool excludes(const Case& written, const Schemas& rival, int depth);
  bool excludes(const Case& written, const Case& rival, int depth);

  const Json& root_;
  std::map<const Json*, Place> places_;
  size_t steps_ = 0;
};

}  // namespace octavo::grammar
