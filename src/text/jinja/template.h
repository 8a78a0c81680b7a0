// A Jinja interpreter with the settings that transformers gives chat templates: the immutable
// sandbox, trim_blocks, lstrip_blocks, loop controls, and its own tojson, raise_exception,
// strftime_now and {% generation %}.

#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/json_fwd.h"
#include "text/jinja/render_limits.h"
#include "text/jinja/syntax.h"

namespace octavo::jinja {

struct Variable {
  std::string_view name;
  const Json* value;  // Null is none.
};

// Immutable, so any thread may use it. Both members throw TemplateError.
class Template {
 public:
  explicit Template(std::string_view source);
  Template(const Template&) = delete;
  Template& operator=(const Template&) = delete;

  // Of two variables with one name, the later wins.
  std::string render(std::span<const Variable> variables, const Limits& limits = {}) const;

  const Node& root() const { return *tree_.root; }

 private:
  SyntaxTree tree_;
};

}  // namespace octavo::jinja
