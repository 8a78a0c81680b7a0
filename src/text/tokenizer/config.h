// What transformers reads from the files beside a tokenizer: tokenizer_config.json, and the older
// special_tokens_map.json and added_tokens.json.

#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "text/tokenizer/added_tokens.h"

namespace octavo::tokenizer {

struct Config {
  // The token with a role such as "eos_token", or nullptr.
  const AddedToken* find(std::string_view role) const;

  std::string tokenizer_class;  // Without "Fast". May be empty.
  std::vector<std::pair<std::string, AddedToken>> named_tokens;
  std::vector<AddedToken> extra_special_tokens;
  std::map<TokenId, AddedToken> added_tokens;
  // These apply only where there is no tokenizer.json.
  bool add_bos_token = false;
  bool add_eos_token = false;
  bool add_prefix_space = false;
  // Special tokens in a text are spelled out like any other characters.
  bool split_special_tokens = false;
};

// Every file may be absent. Throws LoadError.
Config read_config(const std::filesystem::path& folder);

// From a string or an object. Throws Error.
AddedToken read_added_token(const Json& json, bool special);

}  // namespace octavo::tokenizer
