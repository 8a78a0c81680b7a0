#pragma once

#include <string>

#include "text/grammar/spec.h"

namespace octavo::grammar {

struct Ebnf {
  std::string source;
  std::string root;
};

// A grammar for XGrammar, of bounded size. Throws InvalidArgument, naming the part that is at fault.
Ebnf to_ebnf(const StructuredOutputs& outputs);

}  // namespace octavo::grammar
