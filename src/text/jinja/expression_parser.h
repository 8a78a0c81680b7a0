// The cursor over tokens and the grammar of expressions, on which parser.cpp builds statements.

#pragma once

#include <optional>

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace octavo::jinja {

class ExpressionParser {
 protected:
  using Nodes = std::vector<const Node*>;

  // One level of the parser's recursion.
  class Nesting {
   public:
    explicit Nesting(ExpressionParser& parser);
    ~Nesting() { --depth_; }
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;

   private:
    int& depth_;
  };

  ExpressionParser(std::string_view source, SyntaxTree& tree) : tokens_(tokenize(source)), tree_(tree) {}

  const Token& peek(size_t ahead = 0) const;
  // Whether a name or a symbol comes next.
  bool at(std::string_view word, size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  const std::string& expect(Token::Type type, std::string_view description);
  [[noreturn]] void fail(std::string_view problem) const;
  [[noreturn]] void unexpected(std::string_view expected) const;

  Node* make(Syntax syntax, Nodes children = {}, std::string_view name = {});
  const Node* make_string(std::string_view text);

  const Node* expression(bool allow_conditional = true);
  // Expressions with commas between them are a tuple, even without brackets.
  const Node* expressions(bool allow_conditional = true);
  // After its bar.
  Node* filter(const Node* subject);
  // Appends those in brackets, if a bracket comes next.
  Nodes with_arguments(Nodes children);

 private:
  std::optional<Operator> accept_operator(int precedence);
  const Node* operations(int precedence);
  const Node* unary();
  const Node* primary();
  const Node* number();
  const Node* postfix(const Node* owner);
  const Node* subscript(const Node* owner);
  const Node* filters_and_tests(const Node* subject);
  const Node* test(const Node* subject);
  const Node* argument();
  // Whether another item comes before `close`, after a comma if it is not the first.
  bool has_item(std::string_view close, bool is_first);

  std::vector<Token> tokens_;
  size_t position_ = 0;
  int depth_ = 0;
  SyntaxTree& tree_;
};

}  // namespace octavo::jinja
