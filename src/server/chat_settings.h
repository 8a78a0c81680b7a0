#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "base/json_fwd.h"
#include "server/serve.h"
#include "text/parsers/formats.h"

namespace octavo::server {

// The flags that shape conversations and their replies.
class ChatSettings {
 public:
  // Throws InvalidArgument.
  explicit ChatSettings(const ServerOptions& options);

  bool trusts_request_template() const { return trusts_request_template_; }
  // An object.
  const Json& default_variables() const { return *default_variables_; }

  // The flag's choice, or else what the template's source shows. Null for none.
  const parsers::ToolFormat* tool_format(std::string_view source) const;
  const parsers::ReasoningFormat* reasoning_format(std::string_view source) const;

 private:
  bool trusts_request_template_;
  std::shared_ptr<const Json> default_variables_;
  std::optional<const parsers::ToolFormat*> tool_format_;
  std::optional<const parsers::ReasoningFormat*> reasoning_format_;
};

}  // namespace octavo::server
