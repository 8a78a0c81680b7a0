#include "text/jinja/value.h"

#include <array>

#include "text/jinja/objects.h"

namespace octavo::jinja {

bool Value::truthy() const {
  if (is(Kind::kUndefined) || is(Kind::kNone)) return false;
  if (is_number()) return real() != 0;
  if (is(Kind::kString) || has_items()) return span_.size != 0;
  return !is(Kind::kDict) || !as<Dict>().entries().empty();
}

std::string_view Value::type_name() const {
  static constexpr std::array kNames = {"Undefined", "NoneType",  "bool",      "int",         "float",
                                        "str",       "list",      "tuple",     "range",       "dict view",
                                        "dict",      "Namespace", "generator", "LoopContext", "function"};
  return kNames[static_cast<size_t>(kind_)];
}

void Value::require_defined() const {
  if (!is(Kind::kUndefined)) return;
  if (span_.size == 0) throw TemplateError("a value is undefined");
  throw TemplateError("{:.80?} is undefined", std::string_view(static_cast<const char*>(span_.data), span_.size));
}

Integer Value::mismatch(std::string_view expected) const {
  require_defined();
  throw TemplateError("expected {}, not {}", expected, type_name());
}

}  // namespace octavo::jinja
