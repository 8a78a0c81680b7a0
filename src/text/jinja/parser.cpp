#include "text/jinja/parser.h"

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "text/jinja/builtins.h"
#include "text/jinja/expression_parser.h"

namespace octavo::jinja {
namespace {

class Parser : ExpressionParser {
 public:
  Parser(std::string_view source, SyntaxTree& tree) : ExpressionParser(source, tree) {}

  // Stops inside a tag that starts with one of `ends`, or, if there are none, at the end.
  const Node* block(std::initializer_list<std::string_view> ends) {
    const Nesting nesting(*this);
    Nodes statements;
    while (ends.size() > 0 || peek().type != Token::kEnd) {
      if (peek().type == Token::kText) {
        statements.push_back(make(Syntax::kPrint, {make_string(expect(Token::kText, "text"))}));
        continue;
      }
      if (peek().type == Token::kPrintBegin) {
        expect(Token::kPrintBegin, "{{");
        statements.push_back(make(Syntax::kPrint, {expressions()}));
      } else {
        expect(Token::kBlockBegin, ends.size() > 0 ? *std::rbegin(ends) : "a tag");
        if (std::ranges::any_of(ends, [&](std::string_view end) { return at(end); })) break;
        statements.push_back(statement());
      }
      expect(Token::kTagEnd, "the end of the tag");
    }
    return make(Syntax::kBlock, std::move(statements));
  }

 private:
  const Node* body(std::initializer_list<std::string_view> ends) {
    accept(":");
    expect(Token::kTagEnd, "the end of the tag");
    return block(ends);
  }

  // A body whose text is a value, which `break` cannot leave.
  const Node* enclosed_body(std::string_view end) {
    const int loops = std::exchange(open_loops_, 0);
    const Node* node = body({end});
    open_loops_ = loops;
    expect(end);
    return node;
  }

  const Node* statement() {
    const std::string& tag = expect(Token::kName, "a tag's name");
    if (tag == "if") return if_statement();
    if (tag == "for") return for_statement();
    if (tag == "set") return set_statement();
    if (tag == "with") return with_statement();
    if (tag == "macro") return macro_statement();
    if (tag == "call") return call_statement();
    if (tag == "filter") return make(Syntax::kPrint, {filtered_body(true, "endfilter")});
    // transformers' mark around the assistant's text.
    if (tag == "generation") return make(Syntax::kWith, {enclosed_body("endgeneration")});
    if (tag != "break" && tag != "continue") fail(format("the tag {:.40?} is out of place or not supported", tag));
    if (open_loops_ == 0) fail(format("{} is outside a loop", tag));
    return make(tag == "break" ? Syntax::kBreak : Syntax::kContinue);
  }

  const Node* if_statement() {
    Nodes children;
    do {
      children.push_back(expressions(false));
      children.push_back(body({"elif", "else", "endif"}));
    } while (accept("elif"));
    children.push_back(accept("else") ? body({"endif"}) : make(Syntax::kBlock));
    expect("endif");
    return make(Syntax::kIf, std::move(children));
  }

  const Node* for_statement() {
    const Node* item = target();
    expect("in");
    const Node* items = expressions(false);
    const Node* condition = accept("if") ? expression() : nullptr;
    const bool recursive = accept("recursive");
    ++open_loops_;
    const Node* each = body({"else", "endfor"});
    --open_loops_;
    const Node* otherwise = accept("else") ? body({"endfor"}) : make(Syntax::kBlock);
    expect("endfor");
    return make(Syntax::kFor, {item, items, condition, each, otherwise}, recursive ? "recursive" : "");
  }

  const Node* variable() { return make(Syntax::kVariable, {}, expect(Token::kName, "a name")); }

  // A name, a namespace's member, or a tuple of targets.
  const Node* target() {
    const Nesting nesting(*this);
    Nodes parts;
    do {
      if (!parts.empty() && (at("in") || at("=") || at(")"))) return make(Syntax::kTuple, std::move(parts));
      if (accept("(")) {
        parts.push_back(target());
        expect(")");
      } else {
        parts.push_back(variable());
        if (accept(".")) parts.back() = make(Syntax::kAttribute, {parts.back()}, expect(Token::kName, "a name"));
      }
    } while (accept(","));
    return parts.size() == 1 ? parts[0] : make(Syntax::kTuple, std::move(parts));
  }

  const Node* set_statement() {
    const Node* name = target();
    return make(Syntax::kSet, {name, accept("=") ? expressions() : filtered_body(accept("|"), "endset")});
  }

  // The filters are written before the body that is their subject.
  const Node* filtered_body(bool has_filters, std::string_view end) {
    std::vector<Node*> filters;
    for (; has_filters; has_filters = accept("|")) filters.push_back(filter(nullptr));
    const Node* node = make(Syntax::kCapture, {enclosed_body(end)});
    for (Node* pending : filters) {
      pending->children[0] = node;
      node = make(Syntax::kFilter, std::move(pending->children), pending->name);
    }
    return node;
  }

  const Node* with_statement() {
    Nodes children{nullptr};
    while (peek().type != Token::kTagEnd) {
      if (children.size() > 1) expect(",");
      const Node* name = target();
      expect("=");
      children.push_back(make(Syntax::kSet, {name, expression()}));
    }
    children[0] = body({"endwith"});
    expect("endwith");
    return make(Syntax::kWith, std::move(children));
  }

  // The children of a macro, with a gap for its body.
  Nodes signature() {
    Nodes children = with_arguments({nullptr});
    for (const Node*& parameter : std::span(children).subspan(1)) {
      if (parameter->syntax == Syntax::kVariable) parameter = make(Syntax::kNamed, {nullptr}, parameter->name);
      if (parameter->syntax != Syntax::kNamed) fail("a parameter must be a name");
    }
    return children;
  }

  const Node* macro_statement() {
    const Node* name = variable();
    if (!at("(")) unexpected("parameters");
    Nodes children = signature();
    children[0] = enclosed_body("endmacro");
    return make(Syntax::kSet, {name, make(Syntax::kMacro, std::move(children), name->name)});
  }

  // A call with one more argument: the body, as a macro.
  const Node* call_statement() {
    Nodes caller = signature();
    const Node* call = expression();
    if (call->syntax != Syntax::kCall) fail("expected a call");
    caller[0] = enclosed_body("endcall");
    Nodes children = call->children;
    children.push_back(make(Syntax::kNamed, {make(Syntax::kMacro, std::move(caller), "caller")}, "caller"));
    return make(Syntax::kPrint, {make(Syntax::kCall, std::move(children))});
  }

  int open_loops_ = 0;
};

// As in Jinja, an unknown filter or test that a condition guards is an error only if it is reached.
void check_names(const Node& node, bool guarded) {
  try {
    if (!guarded && node.syntax == Syntax::kFilter) filter_named(node.name);
    if (!guarded && node.syntax == Syntax::kTest) test_named(node.name);
  } catch (const TemplateError& error) {
    throw TemplateError("line {}: {}", node.line, error.what());
  }
  guarded = guarded || node.syntax == Syntax::kIf || node.syntax == Syntax::kConditional;
  for (const Node* child : node.children) {
    if (child != nullptr) check_names(*child, guarded);
  }
}

}  // namespace

SyntaxTree parse(std::string_view source) {
  SyntaxTree tree;
  tree.root = Parser(source, tree).block({});
  check_names(*tree.root, false);
  return tree;
}

}  // namespace octavo::jinja
