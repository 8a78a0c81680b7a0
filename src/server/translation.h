#pragma once

#include <memory>
#include <string_view>

#include "server/chat_request.h"
#include "server/field.h"
#include "server/job.h"

namespace octavo::server {

// Rewrites another protocol's request as one of the chat route. Fields are checked as they are
// added, so that errors have the client's names for them. Bad ones throw InvalidArgument.
class Translation {
 public:
  // Starts with no messages or tools. The body's other fields, such as those of sampling, carry over.
  explicit Translation(const Field& body);

  // Each extends the last message if that has the role. Reasoning and calls are the assistant's.
  void add_text(std::string_view role, const Field& text);
  void add_image(std::string_view role, std::string url);
  void add_reasoning(const Field& text);
  void add_call(const Field& id, const Field& name, const Field& arguments);
  // Begins a message of the role "tool", for add_text to fill.
  void begin_result(const Field& call_id);

  // From its `name`, `description` and `strict`.
  void add_tool(const Field& tool, const Field& schema);
  // As the chat route spells it: "auto", "none" or "required".
  void set_tool_choice(std::string_view choice);
  // One of those that were added.
  void set_named_tool(const Field& name);
  void set_parallel_calls(bool parallel);
  // An object with a `type`, and for "json_schema" a `schema`.
  void set_output_format(const Field& format);

  void set_stop(const Field& strings);
  // Hints for the template, which the request's own chat_template_kwargs overrule.
  void set_thinking(bool enabled);
  void set_effort(const Field& effort);

  // If the last message is the assistant's, the reply goes on with it. `messages` is named in errors.
  void continue_assistant(const Field& messages);

  // The same call, with the rewritten body.
  Call applied_to(const Call& call) const { return {call.model, Field::of(json_), call.stop}; }
  // `limit` is the most tokens to generate, if present. The end of the context may come sooner.
  Chat read(const Call& call, const Field& limit, const FieldNames& names) const;

 private:
  bool ends_with(std::string_view role) const;
  Json& message_of(std::string_view role);
  void set_variable(const char* name, Json value);

  std::shared_ptr<Json> json_;
  std::optional<StructuredOutputs> content_;
};

}  // namespace octavo::server
