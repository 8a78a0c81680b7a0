#include "text/jinja/evaluator.h"

#include <algorithm>
#include <memory>

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"

namespace octavo::jinja {
namespace {

// Shared, because a macro keeps the scope that it was defined in. Values own nothing, so scopes
// form no cycles.
struct Scope {
  void set(std::string_view name, const Value& value) {
    const auto found = std::ranges::find(variables, name, &Variable::first);
    (found == variables.end() ? variables.emplace_back(name, value) : *found).second = value;
  }

  using Variable = std::pair<std::string_view, Value>;
  std::shared_ptr<Scope> parent;
  std::vector<Variable> variables;
};

using ScopePtr = std::shared_ptr<Scope>;

ScopePtr inside(const ScopePtr& parent) { return std::make_shared<Scope>(Scope{parent}); }

enum class Flow { kNext, kBreak, kContinue };

bool mentions(Heap& heap, const Node& node, std::string_view variable) {
  heap.step();
  if (node.syntax == Syntax::kVariable) return node.name == variable;
  return std::ranges::any_of(node.children,
                             [&](const Node* child) { return child && mentions(heap, *child, variable); });
}

class Evaluator {
 public:
  Evaluator(const Dict& variables, Heap& heap) : variables_(variables), heap_(heap) {}

  std::string run(const Node& root) && {
    try {
      execute(root, inside(nullptr));
    } catch (const RaisedError&) {
      throw;
    } catch (const TemplateError& error) {
      throw TemplateError("line {}: {}", line_, error.what());
    }
    return std::move(output_);
  }

 private:
  Flow execute(const Node& node, const ScopePtr& scope) {
    const Heap::Nesting nesting(heap_);
    switch (node.syntax) {
      case Syntax::kPrint: heap_.append(output_, to_str(heap_, value_of(node[0], scope)).text()); return Flow::kNext;
      case Syntax::kSet: assign(node[0], value_of(node[1], scope), scope); return Flow::kNext;
      case Syntax::kIf: return execute_if(node, scope);
      case Syntax::kFor: return execute_for(node, value_of(node[1], scope), 0, scope);
      case Syntax::kWith: return execute_with(node, scope);
      case Syntax::kBreak: return Flow::kBreak;
      case Syntax::kContinue: return Flow::kContinue;
      default: OCTAVO_CHECK(node.syntax == Syntax::kBlock);
    }
    for (const Node* statement : node.children) {
      if (const Flow flow = execute(*statement, scope); flow != Flow::kNext) return flow;
    }
    return Flow::kNext;
  }

  Flow execute_if(const Node& node, const ScopePtr& scope) {
    for (size_t i = 0; i + 1 < node.children.size(); i += 2) {
      if (value_of(node[i], scope).truthy()) return execute(node[i + 1], scope);
    }
    return execute(*node.children.back(), scope);
  }

  Flow execute_with(const Node& node, const ScopePtr& scope) {
    const ScopePtr inner = inside(scope);
    for (const Node* set : std::span(node.children).subspan(1)) assign((*set)[0], value_of((*set)[1], scope), inner);
    return execute(node[0], inner);
  }

  Flow execute_for(const Node& node, const Value& source, int depth, const ScopePtr& scope) {
    Loop& loop = heap_.make<Loop>();
    loop.items = chosen_items(node, source, scope);
    loop.depth = depth;
    if (node.name == "recursive") {
      loop.recurse = close_over(scope, [this, &node, depth, scope](const Arguments& arguments) {
        if (arguments.positional.size() != 1) throw TemplateError("loop takes one argument");
        return capture([&] { execute_for(node, arguments.positional[0], depth + 1, scope); });
      });
    }
    bool completed_any = false;  // Jinja runs `else` unless some turn reaches the end of the body.
    for (size_t index = 0; index < loop.items.size(); ++index) {
      loop.index = index;
      const ScopePtr turn = inside(scope);
      turn->variables.reserve(4);
      turn->set("loop", Value::object(Kind::kLoop, loop));
      assign(node[0], loop.items[index], turn);
      const Flow flow = execute(node[3], turn);
      if (flow == Flow::kBreak) break;
      completed_any = completed_any || flow == Flow::kNext;
    }
    return completed_any ? Flow::kNext : execute(node[4], inside(scope));
  }

  std::span<const Value> chosen_items(const Node& loop, const Value& source, const ScopePtr& scope) {
    const std::span<const Value> items = iterate(heap_, source);
    if (loop.children[2] == nullptr) return items;
    const ScopePtr trial = inside(scope);
    std::vector<Value> chosen;
    for (const Value& item : items) {
      assign(loop[0], item, trial);
      if (value_of(loop[2], trial).truthy()) chosen.push_back(item);
    }
    return heap_.list(chosen).items();
  }

  void assign(const Node& target, const Value& value, const ScopePtr& scope) {
    if (target.syntax == Syntax::kVariable) {
      heap_.step(scope->variables.size() / 8);
      scope->set(target.name, value);
    } else if (target.syntax == Syntax::kAttribute) {
      const Value owner = value_of(target[0], scope);
      if (!owner.is(Kind::kNamespace)) owner.mismatch("a namespace");
      owner.as<Dict>().set(heap_, Value::string(target.name), value);
    } else {
      const std::span<const Value> parts = iterate(heap_, value);
      if (parts.size() != target.children.size()) {
        throw TemplateError("cannot unpack {} values into {}", parts.size(), target.children.size());
      }
      for (size_t i = 0; i < parts.size(); ++i) assign(target[i], parts[i], scope);
    }
  }

  // Takes what `render` writes off the end of the output.
  template <typename Render>
  Value capture(const Render& render) {
    const size_t start = output_.size();
    render();
    const Value text = heap_.string(std::string_view(output_).substr(start));
    output_.resize(start);
    return text;
  }

  Value value_of(const Node& node, const ScopePtr& scope) {
    const Heap::Nesting nesting(heap_);
    line_ = node.line;
    const auto child = [&](size_t index, const Value& fallback = Value::none()) {
      return node.children[index] != nullptr ? value_of(node[index], scope) : fallback;
    };
    switch (node.syntax) {
      case Syntax::kConstant: return node.constant;
      case Syntax::kVariable: return look_up(node.name, *scope);
      case Syntax::kList: return heap_.list(arguments_of(node.children, scope).positional);
      case Syntax::kTuple: return heap_.sequence(Kind::kTuple, arguments_of(node.children, scope).positional);
      case Syntax::kDict: return make_dict(node, scope);
      case Syntax::kAttribute: return get_attribute(heap_, child(0), node.name);
      case Syntax::kItem: {
        const Value owner = child(0);
        return get_item(heap_, owner, child(1));
      }
      case Syntax::kSlice: {
        const std::array parts{child(0), child(1), child(2), child(3)};
        return get_slice(heap_, parts[0], parts[1], parts[2], parts[3]);
      }
      case Syntax::kNot: return Value::boolean(!child(0).truthy());
      case Syntax::kSign: return with_sign(child(0), node.op == Operator::kAdd ? 1 : -1);
      case Syntax::kOperations: return operate(node, scope);
      case Syntax::kConditional: return child(0).truthy() ? child(1) : child(2, Value());
      case Syntax::kCapture: return capture([&] { execute(node[0], inside(scope)); });
      case Syntax::kMacro:
        return close_over(scope,
                          [this, &node, scope](const Arguments& given) { return call_macro(node, given, scope); });
      default: return call(node, scope);
    }
  }

  static Value with_sign(const Value& number, int sign) {
    return number.is_integral() ? Value::integer(sign * number.integer()) : Value::real(sign * number.real());
  }

  Value look_up(std::string_view name, const Scope& innermost) {
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->parent.get()) {
      heap_.step(scope->variables.size() / 8);
      for (const auto& [key, value] : scope->variables) {
        if (key == name) return value;
      }
    }
    if (const Value* value = variables_.find(heap_, Value::string(name))) return *value;
    const Builtin* global = find_global(name);
    if (global == nullptr) return Value::undefined(name);
    return make_function(heap_, [this, global](const Arguments& given) { return invoke(*global, heap_, {}, given); });
  }

  Value make_dict(const Node& node, const ScopePtr& scope) {
    const std::vector<Value> parts = arguments_of(node.children, scope).positional;
    Dict& dict = heap_.make<Dict>();
    for (size_t i = 0; i < parts.size(); i += 2) dict.set(heap_, parts[i], parts[i + 1]);
    return Value::object(Kind::kDict, dict);
  }

  Value operate(const Node& chain, const ScopePtr& scope) {
    Value result = value_of(chain[0], scope);
    Value left = result;
    for (const Node* operand : std::span(chain.children).subspan(1)) {
      const Operator op = operand->op;
      const bool is_logical = op == Operator::kAnd || op == Operator::kOr;
      if (is_logical && result.truthy() == (op == Operator::kOr)) break;
      const Value right = value_of((*operand)[0], scope);
      result = is_logical ? right : apply(heap_, op, left, right);
      // a < b < c means a < b and b < c.
      const bool is_comparison = op >= Operator::kEqual && op <= Operator::kNotIn;
      if (is_comparison && !result.truthy()) break;
      left = is_comparison ? right : result;
    }
    return result;
  }

  Arguments arguments_of(std::span<const Node* const> nodes, const ScopePtr& scope) {
    Arguments arguments;
    for (const Node* node : nodes) {
      if (node->syntax == Syntax::kNamed) {
        arguments.named.emplace_back(node->name, value_of((*node)[0], scope));
      } else if (node->syntax == Syntax::kSpread) {
        spread(value_of((*node)[0], scope), node->name == "**", arguments);
      } else {
        arguments.positional.push_back(value_of(*node, scope));
      }
    }
    return arguments;
  }

  void spread(const Value& value, bool by_name, Arguments& arguments) {
    heap_.reserve(value.has_items() ? value.items().size_bytes() : 0);
    if (by_name) {
      for (const Value& pair : pairs_of(heap_, value))
        arguments.named.emplace_back(pair.items()[0].text(), pair.items()[1]);
    } else {
      for (const Value& item : iterate(heap_, value)) arguments.positional.push_back(item);
    }
  }

  Value call(const Node& node, const ScopePtr& scope) {
    const Value subject = value_of(node[0], scope);
    const Arguments arguments = arguments_of(std::span(node.children).subspan(1), scope);
    if (node.syntax == Syntax::kFilter) return invoke(filter_named(node.name), heap_, subject, arguments);
    if (node.syntax == Syntax::kTest) return invoke(test_named(node.name), heap_, subject, arguments);
    const Value function = subject.is(Kind::kLoop) ? subject.as<Loop>().recurse : subject;
    if (!function.is(Kind::kFunction)) subject.mismatch("a function");
    return function.as<Function>().body(arguments);
  }

  // Counts the scopes that the function keeps alive.
  Value close_over(const ScopePtr& innermost, Function::Body body) {
    for (const Scope* scope = innermost.get(); scope != nullptr; scope = scope->parent.get()) {
      heap_.reserve(sizeof(Scope) + scope->variables.capacity() * sizeof(Scope::Variable));
    }
    return make_function(heap_, std::move(body));
  }

  Value call_macro(const Node& macro, const Arguments& arguments, const ScopePtr& definition) {
    const ScopePtr scope = inside(definition);
    const std::span<const Node* const> parameters = std::span(macro.children).subspan(1);
    const size_t by_position = std::min(parameters.size(), arguments.positional.size());
    heap_.step(parameters.size() * (1 + arguments.named.size()));
    for (size_t i = 0; i < parameters.size(); ++i) {
      const Node& parameter = *parameters[i];
      const Value* given = i < by_position ? &arguments.positional[i] : arguments.find(parameter.name);
      const Node* fallback = parameter.children[0];
      scope->set(parameter.name, given      ? *given
                                 : fallback ? value_of(*fallback, scope)
                                            : Value::undefined(parameter.name));
    }
    // A macro takes other arguments only if it names the variable that receives them.
    const auto others = std::span(arguments.positional).subspan(by_position);
    if (!others.empty() && !mentions(heap_, macro, "varargs")) {
      throw TemplateError("{} takes at most {} arguments", macro.name, parameters.size());
    }
    const auto provide = [&](std::string_view name, const Value& value) {
      if (std::ranges::count(parameters, name, &Node::name) == 0) scope->set(name, value);
    };
    provide("varargs", heap_.sequence(Kind::kTuple, others));
    Dict& keywords = heap_.make<Dict>();
    for (const auto& [name, value] : arguments.named) {
      if (std::ranges::count(parameters.subspan(by_position), name, &Node::name) > 0) continue;
      if (name == "caller" && mentions(heap_, macro, name)) {
        scope->set(name, value);
      } else if (mentions(heap_, macro, "kwargs")) {
        keywords.set(heap_, Value::string(name), value);
      } else {
        throw TemplateError("{} got the unexpected argument {:.80?}", macro.name, name);
      }
    }
    provide("kwargs", Value::object(Kind::kDict, keywords));
    return capture([&] { execute(macro[0], scope); });
  }

  const Dict& variables_;
  Heap& heap_;
  std::string output_;
  int line_ = 1;
};

}  // namespace

std::string evaluate(const Node& root, const Dict& variables, Heap& heap) {
  return Evaluator(variables, heap).run(root);
}

}  // namespace octavo::jinja
