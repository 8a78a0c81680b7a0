// The fields that constrain a reply's content. Bad ones throw InvalidArgument.

#pragma once

#include <optional>

#include "server/field.h"
#include "text/grammar/spec.h"

namespace octavo::server {

// Such as {"type": "json_object"}. Unset for plain text. `json_schema` is where its `schema` would be.
std::optional<StructuredOutputs> read_output_format(const Field& format, const Field& json_schema);

// From `response_format`, `structured_outputs` or one of vLLM's older fields.
std::optional<StructuredOutputs> read_structured_outputs(const Field& body);

// Sets the target to `found`, if that is set. Only one constraint is allowed.
void add_constraint(std::optional<StructuredOutputs>& target, std::optional<StructuredOutputs> found);

}  // namespace octavo::server
