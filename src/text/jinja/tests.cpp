// What may follow `is`.

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace octavo::jinja {
namespace {

template <Kind... kKinds>
Value is_kind(const Call& call) {
  return Value::boolean((call.self.is(kKinds) || ...));
}

template <Operator kOperator>
Value compare(const Call& call) {
  return apply(call.heap, kOperator, call.self, call[0]);
}

template <Case kCase>
Value is_case(const Call& call) {
  return Value::boolean(has_case(to_str(call.heap, call.self).text(), kCase));
}

Value has_remainder(const Call& call, const Value& divisor, int remainder) {
  const Value actual = apply(call.heap, Operator::kModulo, call.self, divisor);
  return Value::boolean(equal(call.heap, actual, Value::integer(remainder)));
}

Value same_as(const Call& call) {
  const Value& other = call[0];
  if (call.self.kind() != other.kind()) return Value::boolean(false);
  if (other.has_items()) return Value::boolean(call.self.items().data() == other.items().data());
  return Value::boolean(other.is(Kind::kDict) ? &call.self.as() == &other.as() : equal(call.heap, call.self, other));
}

using enum Kind;

// Jinja's Undefined has a length, items and a call operator, and so passes the tests for them.
constexpr Builtin kTests[] = {
    {"defined", [](const Call& c) { return Value::boolean(!c.self.is(kUndefined)); }},
    {"undefined", is_kind<kUndefined>},
    {"none", is_kind<kNone>},
    {"string", is_kind<kString>},
    {"mapping", is_kind<kDict>},
    {"iterable", is_kind<kUndefined, kString, kList, kTuple, kRange, kView, kDict, kGenerator, kLoop>},
    {"sequence", is_kind<kUndefined, kString, kList, kTuple, kRange, kDict>},
    {"callable", is_kind<kUndefined, kLoop, kFunction>},
    {"boolean", is_kind<kBool>},
    {"integer", is_kind<kInteger>},
    {"float", is_kind<kFloat>},
    {"number", is_kind<kBool, kInteger, kFloat>},
    {"true", [](const Call& c) { return Value::boolean(c.self.is(kBool) && c.self.truthy()); }},
    {"false", [](const Call& c) { return Value::boolean(c.self.is(kBool) && !c.self.truthy()); }},
    {"escaped", [](const Call& c) { return Value::boolean(c.self.is_markup()); }},
    {"even", [](const Call& c) { return has_remainder(c, Value::integer(2), 0); }},
    {"odd", [](const Call& c) { return has_remainder(c, Value::integer(2), 1); }},
    {"divisibleby", [](const Call& c) { return has_remainder(c, c[0], 0); }, {"num"}},
    {"lower", is_case<Case::kLower>},
    {"upper", is_case<Case::kUpper>},
    {"sameas", same_as, {"other"}},
    {"in", compare<Operator::kIn>, {"seq"}},
    {"==", compare<Operator::kEqual>, {"other"}},
    {"eq", compare<Operator::kEqual>, {"other"}},
    {"equalto", compare<Operator::kEqual>, {"other"}},
    {"!=", compare<Operator::kNotEqual>, {"other"}},
    {"ne", compare<Operator::kNotEqual>, {"other"}},
    {"<", compare<Operator::kLess>, {"other"}},
    {"lt", compare<Operator::kLess>, {"other"}},
    {"lessthan", compare<Operator::kLess>, {"other"}},
    {"<=", compare<Operator::kLessEqual>, {"other"}},
    {"le", compare<Operator::kLessEqual>, {"other"}},
    {">", compare<Operator::kGreater>, {"other"}},
    {"gt", compare<Operator::kGreater>, {"other"}},
    {"greaterthan", compare<Operator::kGreater>, {"other"}},
    {">=", compare<Operator::kGreaterEqual>, {"other"}},
    {"ge", compare<Operator::kGreaterEqual>, {"other"}},
};

}  // namespace

const Builtin& test_named(std::string_view name) {
  const Builtin* test = find_builtin(kTests, name);
  if (test == nullptr) throw TemplateError("the test {:.80?} is not supported", name);
  return *test;
}

}  // namespace octavo::jinja
