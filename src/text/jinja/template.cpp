#include "text/jinja/template.h"

#include "base/json.h"
#include "base/utf8.h"
#include "text/jinja/evaluator.h"
#include "text/jinja/parser.h"

namespace octavo::jinja {
namespace {

Value borrow(std::string_view text) {
  if (!is_utf8(text)) throw TemplateError("a string is not valid UTF-8");
  return Value::string(text);
}

// Strings are not copied.
Value to_value(Heap& heap, const Json& json) {
  const Heap::Nesting nesting(heap);
  if (const auto* text = json.get_ptr<const std::string*>()) return borrow(*text);
  if (const auto* flag = json.get_ptr<const bool*>()) return Value::boolean(*flag);
  if (const auto* number = json.get_ptr<const uint64_t*>()) return Value::integer(*number);
  if (const auto* number = json.get_ptr<const int64_t*>()) return Value::integer(*number);
  if (const auto* number = json.get_ptr<const double*>()) return Value::real(*number);
  if (const auto* array = json.get_ptr<const Json::array_t*>()) {
    heap.check_size(array->size() * sizeof(Value));
    std::vector<Value> items;
    for (const Json& item : *array) items.push_back(to_value(heap, item));
    return heap.list(items);
  }
  if (const auto* object = json.get_ptr<const Json::object_t*>()) {
    Dict& dict = heap.make<Dict>();
    for (const auto& [key, member] : *object) dict.set(heap, borrow(key), to_value(heap, member));
    return Value::object(Kind::kDict, dict);
  }
  return Value::none();
}

}  // namespace

Template::Template(std::string_view source) : tree_(parse(source)) {}

std::string Template::render(std::span<const Variable> variables, const Limits& limits) const {
  Heap heap(limits);
  Dict values;
  for (const auto& [name, json] : variables)
    values.set(heap, borrow(name), json ? to_value(heap, *json) : Value::none());
  return evaluate(root(), values, heap);
}

}  // namespace octavo::jinja
