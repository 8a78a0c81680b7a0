// Calling a builtin, and the global functions.

#include "text/jinja/builtins.h"

#include <algorithm>
#include <ctime>

#include "base/utf8.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"

namespace octavo::jinja {
namespace {

Value range(const Call& call) {
  constexpr size_t kSandboxLimit = 100'000;
  const bool has_start = call.find(1) != nullptr;
  const Integer stop = call[has_start ? 1 : 0].integer();
  const Integer step = call.get(2, Value::integer(1)).integer();
  if (step == 0) throw TemplateError("a range's step cannot be zero");
  std::vector<Value> items;
  for (Integer i = has_start ? call[0].integer() : 0; step > 0 ? i < stop : i > stop; i += step) {
    if (items.size() == kSandboxLimit) throw TemplateError("a range passed the limit of {} items", kSandboxLimit);
    items.push_back(Value::integer(i));
  }
  return call.heap.sequence(Kind::kRange, items);
}

template <Kind kKind>
Value make_dict(const Call& call) {
  Dict& dict = call.heap.make<Dict>();
  for (const Value& source : call.arguments.positional) {
    const Value pairs = source.is(Kind::kDict) ? call.heap.list(pairs_of(call.heap, source)) : source;
    for (const Value& pair : iterate(call.heap, pairs)) {
      if (pair.items().size() != 2) throw TemplateError("{} takes pairs", call.builtin.name);
      dict.set(call.heap, pair.items()[0], pair.items()[1]);
    }
  }
  for (const auto& [name, value] : call.arguments.named) dict.set(call.heap, Value::string(name), value);
  return Value::object(kKind, dict);
}

Value joiner(const Call& call) {
  return make_function(call.heap,
                       [separator = call.get(0, Value::string(", ")), used = false](const Arguments&) mutable {
                         return std::exchange(used, true) ? separator : Value::string("");
                       });
}

Value raise_exception(const Call& call) { throw RaisedError("{:.1000}", to_str(call.heap, call[0]).text()); }

Value strftime_now(const Call& call) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  const std::string pattern(call[0].text());
  std::array<char, 1024> buffer{};
  call.heap.read(pattern.size() + buffer.size());
  const std::string_view text(buffer.data(), std::strftime(buffer.data(), buffer.size(), pattern.c_str(), &local));
  if (!is_utf8(text)) throw TemplateError("strftime_now's result is not UTF-8");
  return call.heap.string(text);
}

constexpr Builtin kGlobals[] = {
    {"dict", make_dict<Kind::kDict>, {"*"}},           {"joiner", joiner, {"sep"}},
    {"namespace", make_dict<Kind::kNamespace>, {"*"}}, {"raise_exception", raise_exception, {"message"}},
    {"range", range, {"start", "stop", "step"}},       {"strftime_now", strftime_now, {"format"}},
};

}  // namespace

const Value* Call::find(size_t index) const {
  if (index < arguments.positional.size()) return &arguments.positional[index];
  return arguments.find(builtin.parameters[index]);
}

const Value& Call::operator[](size_t index) const {
  const Value* value = find(index);
  if (value == nullptr) throw TemplateError("{} needs more arguments", builtin.name);
  return *value;
}

Value Call::get(size_t index, const Value& fallback) const {
  const Value* value = find(index);
  return value == nullptr ? fallback : *value;
}

std::optional<std::string_view> Call::optional_text(size_t index) const {
  const Value value = get(index);
  return value.is(Kind::kNone) ? std::nullopt : std::optional(value.text());
}

Value invoke(const Builtin& builtin, Heap& heap, const Value& self, const Arguments& arguments) {
  const Heap::Nesting nesting(heap);
  const auto& names = builtin.parameters;
  if (names[0] != "*") {
    const auto count = static_cast<size_t>(std::ranges::find(names, "") - names.begin());
    if (arguments.positional.size() > count) throw TemplateError("{} takes at most {} arguments", builtin.name, count);
    for (const auto& [name, value] : arguments.named) {
      if (std::find(names.begin() + arguments.positional.size(), names.end(), name) == names.end()) {
        throw TemplateError("{} got the unexpected argument {:.80?}", builtin.name, name);
      }
    }
  }
  // Most builtins read the strings that they are given about once.
  const auto charge = [&](const Value& value) { heap.read(value.is(Kind::kString) ? value.text().size() : 0); };
  charge(self);
  for (const Value& value : arguments.positional) charge(value);
  for (const auto& [name, value] : arguments.named) charge(value);
  return builtin.function({builtin, heap, self, arguments});
}

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &Builtin::name);
  return found == table.end() ? nullptr : &*found;
}

const Builtin* find_global(std::string_view name) { return find_builtin(kGlobals, name); }

}  // namespace octavo::jinja
