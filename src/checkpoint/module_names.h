#pragma once

#include <functional>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

struct pcre2_real_code_8;

namespace octavo {

// A set of modules, as the config of a quantization or an adapter names them.
class ModuleNames {
 public:
  // Any module that has these as consecutive parts of its dotted name.
  void add_parts(std::string parts) { parts_.insert(std::move(parts)); }
  // Any module whose name starts with a match, as in Python's re.match. Throws Error if it is not valid.
  void add_regex(const std::string& source);

  // A module's name may be spelled in several ways, of which any one will do.
  bool contains(std::span<const std::string> spellings) const;

 private:
  bool has_parts_of(std::string_view name) const;

  std::set<std::string, std::less<>> parts_;
  std::vector<std::shared_ptr<pcre2_real_code_8>> regexes_;
};

}  // namespace octavo
