#include "text/jinja/expression_parser.h"

#include <algorithm>
#include <charconv>

#include "text/jinja/error.h"
#include "text/jinja/parser.h"

namespace octavo::jinja {
namespace {

enum Precedence { kOr, kAnd, kNot, kComparison, kSum, kJoin, kProduct, kPower, kUnary };

struct OperatorSyntax {
  std::string_view word;
  Operator op;
  int precedence;
};

constexpr OperatorSyntax kOperators[] = {
    {"or", Operator::kOr, kOr},
    {"and", Operator::kAnd, kAnd},
    {"==", Operator::kEqual, kComparison},
    {"!=", Operator::kNotEqual, kComparison},
    {"<", Operator::kLess, kComparison},
    {"<=", Operator::kLessEqual, kComparison},
    {">", Operator::kGreater, kComparison},
    {">=", Operator::kGreaterEqual, kComparison},
    {"in", Operator::kIn, kComparison},
    {"not", Operator::kNotIn, kComparison},
    {"+", Operator::kAdd, kSum},
    {"-", Operator::kSubtract, kSum},
    {"~", Operator::kJoin, kJoin},
    {"*", Operator::kMultiply, kProduct},
    {"/", Operator::kDivide, kProduct},
    {"//", Operator::kFloorDivide, kProduct},
    {"%", Operator::kModulo, kProduct},
    {"**", Operator::kPower, kPower},
};

std::optional<Value> keyword_value(std::string_view name) {
  if (name == "true" || name == "True") return Value::boolean(true);
  if (name == "false" || name == "False") return Value::boolean(false);
  if (name == "none" || name == "None") return Value::none();
  return std::nullopt;
}

}  // namespace

ExpressionParser::Nesting::Nesting(ExpressionParser& parser) : depth_(parser.depth_) {
  if (++depth_ > kMaxTreeHeight) parser.fail("the template is nested too deeply");
}

const Token& ExpressionParser::peek(size_t ahead) const {
  return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
}

bool ExpressionParser::at(std::string_view word, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.type == Token::kName || token.type == Token::kSymbol) && token.text == word;
}

bool ExpressionParser::accept(std::string_view word) {
  if (!at(word)) return false;
  ++position_;
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) unexpected(format("{:?}", word));
}

const std::string& ExpressionParser::expect(Token::Type type, std::string_view description) {
  if (peek().type != type) unexpected(description);
  return tokens_[position_++].text;
}

void ExpressionParser::fail(std::string_view problem) const {
  throw TemplateError("line {}: {}", peek().line, problem);
}

void ExpressionParser::unexpected(std::string_view expected) const {
  if (peek().type == Token::kEnd) fail(format("expected {} before the end", expected));
  fail(format("expected {}, not {:.40?}", expected, peek().text));
}

Node* ExpressionParser::make(Syntax syntax, Nodes children, std::string_view name) {
  Node& node = tree_.nodes.emplace_back(
      Node{syntax, tokens_[position_ > 0 ? position_ - 1 : 0].line, std::move(children), std::string(name)});
  for (const Node* child : node.children) node.height = std::max(node.height, child ? child->height + 1 : 0);
  if (node.height > kMaxTreeHeight) fail("the template is nested too deeply");
  return &node;
}

const Node* ExpressionParser::make_string(std::string_view text) {
  Node* node = make(Syntax::kConstant, {}, text);
  node->constant = Value::string(node->name);
  return node;
}

const Node* ExpressionParser::expression(bool allow_conditional) {
  const Nesting nesting(*this);
  const Node* node = operations(kOr);
  while (allow_conditional && accept("if")) {
    const Node* condition = operations(kOr);
    node = make(Syntax::kConditional, {condition, node, accept("else") ? expression() : nullptr});
  }
  return node;
}

const Node* ExpressionParser::expressions(bool allow_conditional) {
  Nodes items{expression(allow_conditional)};
  if (!at(",")) return items[0];
  while (accept(",") && peek().type != Token::kTagEnd && !at(")")) items.push_back(expression(allow_conditional));
  return make(Syntax::kTuple, std::move(items));
}

std::optional<Operator> ExpressionParser::accept_operator(int precedence) {
  for (const OperatorSyntax& entry : kOperators) {
    if (entry.precedence != precedence || !accept(entry.word)) continue;
    if (entry.op == Operator::kNotIn) expect("in");
    return entry.op;
  }
  return std::nullopt;
}

const Node* ExpressionParser::operations(int precedence) {
  if (precedence == kUnary) return filters_and_tests(unary());
  if (precedence == kNot && accept("not")) {
    const Nesting nesting(*this);
    return make(Syntax::kNot, {operations(kNot)});
  }
  Nodes chain{operations(precedence + 1)};
  while (const auto op = accept_operator(precedence)) {
    Node* operand = make(Syntax::kOperand, {operations(precedence + 1)});
    operand->op = *op;
    chain.push_back(operand);
  }
  return chain.size() == 1 ? chain[0] : make(Syntax::kOperations, std::move(chain));
}

const Node* ExpressionParser::unary() {
  const auto sign = accept_operator(kSum);
  if (!sign) return postfix(primary());
  const Nesting nesting(*this);
  Node* node = make(Syntax::kSign, {unary()});
  node->op = *sign;
  return node;
}

bool ExpressionParser::has_item(std::string_view close, bool is_first) {
  if (!is_first && !at(close)) expect(",");
  return !accept(close);
}

const Node* ExpressionParser::primary() {
  if (peek().type == Token::kInteger || peek().type == Token::kFloat) return number();
  if (peek().type == Token::kString) {
    std::string text;
    while (peek().type == Token::kString) text += tokens_[position_++].text;
    return make_string(text);
  }
  Nodes items;
  if (accept("(")) {
    const Node* inner = at(")") ? make(Syntax::kTuple) : expressions();
    expect(")");
    return inner;
  }
  if (accept("[")) {
    while (has_item("]", items.empty())) items.push_back(expression());
    return make(Syntax::kList, std::move(items));
  }
  if (accept("{")) {
    while (has_item("}", items.empty())) {
      items.push_back(expression());
      expect(":");
      items.push_back(expression());
    }
    return make(Syntax::kDict, std::move(items));
  }
  const std::string& name = expect(Token::kName, "an expression");
  const auto constant = keyword_value(name);
  Node* node = make(constant ? Syntax::kConstant : Syntax::kVariable, {}, name);
  node->constant = constant.value_or(Value());
  return node;
}

const Node* ExpressionParser::number() {
  const Token& token = tokens_[position_++];
  const char* begin = token.text.data();
  const char* end = begin + token.text.size();
  Node* node = make(Syntax::kConstant);
  std::from_chars_result result{};
  if (token.type == Token::kFloat) {
    double value = 0;
    result = std::from_chars(begin, end, value);
    node->constant = Value::real(value);
  } else {
    const int letter = begin[1] | 0x20;
    const int base = letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 10;
    uint64_t value = 0;
    result = std::from_chars(begin + (base == 10 ? 0 : 2), end, value, base);
    node->constant = Value::integer(value);
  }
  if (result.ec != std::errc() || result.ptr != end) fail(format("cannot read the number {:.40}", token.text));
  return node;
}

const Node* ExpressionParser::postfix(const Node* owner) {
  for (;;) {
    if (accept(".")) {
      owner = peek().type == Token::kInteger ? make(Syntax::kItem, {owner, number()})
                                             : make(Syntax::kAttribute, {owner}, expect(Token::kName, "a name"));
    } else if (accept("[")) {
      owner = subscript(owner);
      expect("]");
    } else if (at("(")) {
      owner = make(Syntax::kCall, with_arguments({owner}));
    } else {
      return owner;
    }
  }
}

const Node* ExpressionParser::subscript(const Node* owner) {
  const auto bound = [&] { return at(":") || at("]") ? nullptr : expression(); };
  const Node* start = at(":") ? nullptr : expression();
  if (!accept(":")) return make(Syntax::kItem, {owner, start});
  const Node* stop = bound();
  return make(Syntax::kSlice, {owner, start, stop, accept(":") ? bound() : nullptr});
}

const Node* ExpressionParser::filters_and_tests(const Node* subject) {
  for (;;) {
    if (accept("|")) {
      subject = filter(subject);
    } else if (accept("is")) {
      subject = accept("not") ? make(Syntax::kNot, {test(subject)}) : test(subject);
    } else if (at("(")) {
      subject = make(Syntax::kCall, with_arguments({subject}));
    } else {
      return subject;
    }
  }
}

Node* ExpressionParser::filter(const Node* subject) {
  const std::string& name = expect(Token::kName, "a filter");
  return make(Syntax::kFilter, with_arguments({subject}), name);
}

// One argument may go without brackets.
const Node* ExpressionParser::test(const Node* subject) {
  const std::string& name = expect(Token::kName, "a test");
  const Token::Type next = peek().type;
  const bool has_bare_argument = next == Token::kString || next == Token::kInteger || next == Token::kFloat ||
                                 at("[") || at("{") || (next == Token::kName && !at("else") && !at("or") && !at("and"));
  return make(Syntax::kTest, has_bare_argument ? Nodes{subject, postfix(primary())} : with_arguments({subject}), name);
}

ExpressionParser::Nodes ExpressionParser::with_arguments(Nodes children) {
  if (!accept("(")) return children;
  for (bool is_first = true; has_item(")", is_first); is_first = false) children.push_back(argument());
  return children;
}

const Node* ExpressionParser::argument() {
  const bool is_spread = at("*") || at("**");
  if (!is_spread && (peek().type != Token::kName || !at("=", 1))) return expression();
  const std::string& name = peek().text;
  position_ += is_spread ? 1 : 2;
  return make(is_spread ? Syntax::kSpread : Syntax::kNamed, {expression()}, name);
}

}  // namespace octavo::jinja
