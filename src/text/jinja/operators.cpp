#include "text/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <compare>
#include <list>
#include <numeric>

#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace octavo::jinja {
namespace {

[[noreturn]] void wrong_operands(std::string_view verb, const Value& left, const Value& right) {
  left.require_defined();
  right.require_defined();
  throw TemplateError("cannot {} {} and {}", verb, left.type_name(), right.type_name());
}

bool is_list_or_tuple(const Value& value) { return value.is(Kind::kList) || value.is(Kind::kTuple); }

std::partial_ordering order(Heap& heap, const Value& left, const Value& right) {
  const Heap::Nesting nesting(heap);
  if (left.is_integral() && right.is_integral()) return left.integer() <=> right.integer();
  if (left.is_number() && right.is_number()) return left.real() <=> right.real();
  if (left.is(Kind::kString) && right.is(Kind::kString)) {
    heap.read(std::min(left.text().size(), right.text().size()));
    return left.text() <=> right.text();
  }
  if (!is_list_or_tuple(left) || left.kind() != right.kind()) wrong_operands("compare", left, right);
  const auto a = left.items();
  const auto b = right.items();
  for (size_t i = 0; i < std::min(a.size(), b.size()); ++i) {
    if (!equal(heap, a[i], b[i])) return order(heap, a[i], b[i]);
  }
  return a.size() <=> b.size();
}

bool contains(Heap& heap, const Value& container, const Value& item) {
  if (container.is(Kind::kString)) {
    heap.read(container.text().size());
    return search(container.text(), item.text()) != std::string_view::npos;
  }
  if (container.is(Kind::kDict)) return container.as<Dict>().find(heap, item) != nullptr;
  return std::ranges::any_of(iterate(heap, container), [&](const Value& other) { return equal(heap, other, item); });
}

Integer checked(Operator op, Integer a, Integer b) {
  Integer result = 0;
  const bool overflow = op == Operator::kAdd        ? __builtin_add_overflow(a, b, &result)
                        : op == Operator::kSubtract ? __builtin_sub_overflow(a, b, &result)
                                                    : __builtin_mul_overflow(a, b, &result);
  // Keeping clear of the type's ends makes negation and division safe.
  constexpr Integer kLimit = Integer{1} << 126;
  if (overflow || result > kLimit || result < -kLimit) throw TemplateError("an integer is too large");
  return result;
}

Integer integer_arithmetic(Operator op, Integer a, Integer b) {
  if (op == Operator::kPower) {
    Integer result = 1;
    for (; b > 0; b /= 2) {
      if (b % 2 == 1) result = checked(Operator::kMultiply, result, a);
      if (b > 1) a = checked(Operator::kMultiply, a, a);
    }
    return result;
  }
  if (op != Operator::kFloorDivide && op != Operator::kModulo) return checked(op, a, b);
  const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
  return op == Operator::kModulo ? a % b + (rounded_up ? b : 0) : a / b - (rounded_up ? 1 : 0);
}

double float_arithmetic(Operator op, double a, double b) {
  switch (op) {
    case Operator::kAdd: return a + b;
    case Operator::kSubtract: return a - b;
    case Operator::kMultiply: return a * b;
    case Operator::kDivide: return a / b;
    case Operator::kPower: return std::pow(a, b);
    default: break;
  }
  double remainder = std::fmod(a, b);
  if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
  return op == Operator::kModulo ? std::copysign(remainder, b) : std::round((a - remainder) / b);
}

Value repeat(Heap& heap, const Value& value, Integer times) {
  Value result = value.is(Kind::kString) ? Value::string("") : Value::sequence(value.kind(), {});
  for (Value power = value; times > 0; times /= 2) {
    if (times % 2 == 1) result = heap.concatenate(result, power);
    if (times > 1) power = heap.concatenate(power, power);
  }
  return result;
}

Value add_strings(Heap& heap, const Value& left, const Value& right) {
  if (!left.is_markup() && !right.is_markup()) return heap.concatenate(left, right);
  const auto escaped = [&](const Value& side) {
    return side.is_markup() ? side : heap.string(escape_html(side.text()));
  };
  return heap.concatenate(escaped(left), escaped(right)).with_markup(true);
}

Value arithmetic(Heap& heap, Operator op, const Value& left, const Value& right) {
  if (left.is_number() && right.is_number()) {
    const bool divides = op == Operator::kDivide || op == Operator::kFloorDivide || op == Operator::kModulo;
    if (divides && !right.truthy()) throw TemplateError("division by zero");
    const bool exact = left.is_integral() && right.is_integral() && op != Operator::kDivide &&
                       (op != Operator::kPower || right.integer() >= 0);
    return exact ? Value::integer(integer_arithmetic(op, left.integer(), right.integer()))
                 : Value::real(float_arithmetic(op, left.real(), right.real()));
  }
  const auto repeatable = [](const Value& value) { return value.is(Kind::kString) || is_list_or_tuple(value); };
  if (op == Operator::kAdd && left.kind() == right.kind() && repeatable(left)) {
    return left.is(Kind::kString) ? add_strings(heap, left, right) : heap.concatenate(left, right);
  }
  if (op == Operator::kMultiply && repeatable(left) && right.is_integral()) return repeat(heap, left, right.integer());
  if (op == Operator::kMultiply && repeatable(right) && left.is_integral()) return repeat(heap, right, left.integer());
  if (op == Operator::kModulo && left.is(Kind::kString)) return format_percent(heap, left.text(), right);
  wrong_operands(op == Operator::kAdd ? "add" : "do arithmetic on", left, right);
}

}  // namespace

Value apply(Heap& heap, Operator op, const Value& left, const Value& right) {
  switch (op) {
    case Operator::kEqual: return Value::boolean(equal(heap, left, right));
    case Operator::kNotEqual: return Value::boolean(!equal(heap, left, right));
    case Operator::kLess: return Value::boolean(std::is_lt(order(heap, left, right)));
    case Operator::kLessEqual: return Value::boolean(std::is_lteq(order(heap, left, right)));
    case Operator::kGreater: return Value::boolean(std::is_gt(order(heap, left, right)));
    case Operator::kGreaterEqual: return Value::boolean(std::is_gteq(order(heap, left, right)));
    case Operator::kIn: return Value::boolean(contains(heap, right, left));
    case Operator::kNotIn: return Value::boolean(!contains(heap, right, left));
    case Operator::kJoin: return heap.concatenate(to_str(heap, left), to_str(heap, right)).with_markup(false);
    default: return arithmetic(heap, op, left, right);
  }
}

bool equal(Heap& heap, const Value& left, const Value& right) {
  const Heap::Nesting nesting(heap);
  if (left.is_number() && right.is_number()) return std::is_eq(order(heap, left, right));
  if (left.kind() != right.kind()) return false;
  if (left.is(Kind::kUndefined) || left.is(Kind::kNone)) return true;
  if (left.is(Kind::kString)) {
    if (left.text().size() != right.text().size()) return false;
    heap.read(left.text().size());
    return left.text() == right.text();
  }
  if (left.has_items()) {
    return std::ranges::equal(left.items(), right.items(),
                              [&](const Value& a, const Value& b) { return equal(heap, a, b); });
  }
  if (&left.as() == &right.as()) return true;
  if (!left.is(Kind::kDict) || left.as<Dict>().entries().size() != right.as<Dict>().entries().size()) return false;
  return std::ranges::all_of(left.as<Dict>().entries(), [&](const Dict::Entry& entry) {
    const Value* other = right.as<Dict>().find(heap, entry.first);
    return other != nullptr && equal(heap, entry.second, *other);
  });
}

bool less(Heap& heap, const Value& left, const Value& right) { return std::is_lt(order(heap, left, right)); }

Integer truncate(const Value& number) {
  if (number.is_integral()) return number.integer();
  if (!(std::abs(number.real()) < 0x1p126)) throw TemplateError("cannot make an integer of {}", number.real());
  return static_cast<Integer>(number.real());
}

Value sort_by(Heap& heap, std::span<const Value> items, std::span<const Value> keys, bool reverse) {
  // A list's merge sort is stable, and safe even where NaN breaks the order.
  std::list<size_t> positions(items.size());
  std::iota(positions.begin(), positions.end(), 0);
  positions.sort([&](size_t a, size_t b) { return less(heap, keys[reverse ? b : a], keys[reverse ? a : b]); });
  std::vector<Value> sorted;
  sorted.reserve(items.size());
  for (const size_t position : positions) sorted.push_back(items[position]);
  return heap.list(sorted);
}

}  // namespace octavo::jinja
