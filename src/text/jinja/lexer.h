#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace octavo::jinja {

struct Token {
  enum Type { kText, kPrintBegin, kBlockBegin, kTagEnd, kName, kString, kInteger, kFloat, kSymbol, kEnd };

  Type type;
  std::string text;  // A string's is unescaped, and a number's has no underscores.
  int line;
};

// With Jinja's trim_blocks and lstrip_blocks. The last token is kEnd. Throws TemplateError.
std::vector<Token> tokenize(std::string_view source);

}  // namespace octavo::jinja
