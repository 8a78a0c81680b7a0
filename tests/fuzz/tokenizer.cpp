// A JSON object with a tokenizer's files by their names, and a "text" for it.

#include "text/tokenizer/tokenizer.h"

#include "base/error.h"
#include "base/json.h"
#include "base/utf8.h"
#include "fuzz/target.h"
#include "support/scratch.h"
#include "text/tokenizer/detokenizer.h"

namespace octavo::fuzz {
namespace {

void check_tokenizer(const Tokenizer& tokenizer, std::string_view text) {
  std::vector<TokenId> tokens = tokenizer.encode(text, true);
  for (const TokenId token : tokens) OCTAVO_CHECK(token >= 0 && token < tokenizer.size());
  for (const char byte : text) tokens.push_back(static_cast<uint8_t>(byte));
  for (const bool skips : {false, true}) {
    OCTAVO_CHECK(is_utf8(tokenizer.decode(tokens, skips)));
    Detokenizer detokenizer(tokenizer, {}, skips);
    for (const TokenId token : tokens) OCTAVO_CHECK(is_utf8(detokenizer.push(token)));
    OCTAVO_CHECK(is_utf8(detokenizer.finish()));
  }
}

}  // namespace

void check(std::string_view input) try {
  const Json json = parse_json(input);
  const test::Scratch folder;
  const auto text_of = [&](const char* name) {
    return json[name].is_string() ? json[name].get<std::string>() : to_text(json[name]);
  };
  for (const char* name : {"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
                           "vocab.json", "merges.txt"}) {
    if (json.contains(name)) folder.write(name, text_of(name));
  }
  check_tokenizer(Tokenizer(folder.path()), json.contains("text") ? text_of("text") : "");
} catch (const Error&) {  // NOLINT(bugprone-empty-catch): a refusal is no fault.
}

}  // namespace octavo::fuzz
