// An option, described apart from whatever reads it: the command line, a file or a binding.

#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace octavo {

// How many values follow a flag.
enum class Arity : uint8_t { kSwitch, kOne, kMany };

// A flag of vLLM's that means nothing here. Setting it logs the option's help, which says why.
struct Ignored {
  Arity arity;
};

// A flag of vLLM's that asks for what Octavo cannot do, unless its value is a neutral one.
struct Unsupported {
  Arity arity;
  std::vector<std::string> neutral;
};

struct Option {
  using Target =
      std::variant<bool*, int*, double*, std::string*, std::optional<int>*, std::optional<uint64_t>*,
                   std::optional<double>*, std::vector<int>*, std::vector<std::string>*, Ignored, Unsupported>;

  std::string name;  // As in "max-model-len".
  Target target;     // What it holds beforehand is the default.
  std::string help;
  // Of an int.
  int min = 1;
  int max = std::numeric_limits<int>::max();
  bool takes_auto = false;  // For an optional one: "auto" and -1 leave it unset.

  // Integers may end in k, m, g or t (powers of 1,000) or K, M, G or T (powers of 1,024). A list of
  // integers is written with commas; a list of strings grows by one. Throws InvalidArgument.
  void set(std::string_view text) const;

  // The target's value as `set` reads it; empty if unset.
  std::string value() const;

  Arity arity() const;
  // Whether it sets anything.
  bool has_effect() const;

  // As in "INT".
  std::string_view type_name() const;
};

}  // namespace octavo
