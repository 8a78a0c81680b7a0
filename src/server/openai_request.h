// The request fields that completions and chat have in common. Bad ones throw InvalidArgument.

#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/engine.h"
#include "server/field.h"

namespace octavo::server {

// A field of OpenAI's or vLLM's that we cannot honour. Ignoring it would give a wrong answer that
// looks right, so it may only be absent or have the value that asks for nothing.
struct UnsupportedField {
  std::string_view name;
  std::string_view neutral = "null";  // JSON.
};

// Checks the common ones, and those of the route.
void refuse_unsupported(const Field& body, std::span<const UnsupportedField> of_route);

// All but max_tokens and logprobs, which each route spells in its own way.
SamplingParams read_sampling(const Field& body, const ModelInfo& model);

// Unset if the field is absent. Zero is refused unless the reply will say something of the prompt.
std::optional<int> read_max_tokens(const Field& field, bool returns_prompt);

// A default for max_tokens, cut to what the prompt leaves of the context.
std::optional<int> fit_max_tokens(std::optional<int> wanted, size_t prompt_length, const ModelInfo& model);

// Empty if the field is absent.
std::string read_cache_salt(const Field& body);

// truncate_prompt_tokens and truncation_side.
class Truncation {
 public:
  // A limit of -1 leaves room in the context for `output_tokens`.
  Truncation(const Field& body, int output_tokens, const ModelInfo& model);

  // Returns whether the prompt was too long.
  bool apply(std::vector<TokenId>& prompt) const;

 private:
  std::optional<int> limit_;
  bool keeps_end_;
};

}  // namespace octavo::server
