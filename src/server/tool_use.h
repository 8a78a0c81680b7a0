// What a request that offers tools needs, whatever its protocol.

#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/parsers/reply_parser.h"
#include "text/tokenizer/tokenizer.h"

namespace octavo::server {

// Those of the syntax's markers that are tokens of their own, for SamplingParams::kept_special_tokens.
std::vector<TokenId> marker_tokens(const parsers::ReplySyntax& syntax, const Tokenizer& tokenizer);

// A random id that the format's templates will take back. It has the prefix if they allow one.
std::string new_call_id(const parsers::ToolFormat& format, std::string_view prefix);

}  // namespace octavo::server
