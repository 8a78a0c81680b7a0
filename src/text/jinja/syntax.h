// A parsed template.

#pragma once

#include <deque>
#include <string>
#include <vector>

#include "text/jinja/value.h"

namespace octavo::jinja {

enum class Operator {
  kOr,
  kAnd,
  kEqual,
  kNotEqual,
  kLess,
  kLessEqual,
  kGreater,
  kGreaterEqual,
  kIn,
  kNotIn,
  kAdd,
  kSubtract,
  kJoin,  // ~
  kMultiply,
  kDivide,
  kFloorDivide,
  kModulo,
  kPower,
};

// Each comment lists the node's children. Those with a question mark may be null.
enum class Syntax {
  // Expressions.
  kConstant,
  kVariable,     // Has a name.
  kList,         // items...
  kTuple,        // items...
  kDict,         // key, value, ...
  kAttribute,    // owner. Has a name.
  kItem,         // owner, key
  kSlice,        // owner, start?, stop?, step?
  kNot,          // operand
  kSign,         // operand. Has an operator.
  kOperations,   // first, kOperand...: a chain of operators of one precedence.
  kOperand,      // operand. Has an operator.
  kConditional,  // condition, then, otherwise?
  kCall,         // function, arguments...
  kFilter,       // subject, arguments... Has a name.
  kTest,         // subject, arguments... Has a name.
  kNamed,        // value?: a keyword argument, or a parameter and its default. Has a name.
  kSpread,       // value: *value or **value, as the name says.
  kCapture,      // block: the text that it renders.
  kMacro,        // block, kNamed... Has a name.
  // Statements.
  kBlock,  // statements...
  kPrint,  // value
  kIf,     // condition, block, ..., block for else
  kFor,    // target, items, condition?, block, block for else. Its name is "recursive" or empty.
  kSet,    // target, value
  kWith,   // block, kSet...
  kBreak,
  kContinue,
};

struct Node {
  const Node& operator[](size_t index) const { return *children[index]; }

  Syntax syntax;
  int line = 0;
  std::vector<const Node*> children;
  std::string name;  // Also holds the text of a constant string.
  Value constant;
  Operator op{};
  int height = 0;
};

struct SyntaxTree {
  std::deque<Node> nodes;  // Their addresses are stable.
  const Node* root = nullptr;
};

}  // namespace octavo::jinja
