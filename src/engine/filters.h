// What a request says about which tokens may be drawn, as TokenFilters.

#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "engine/model_info.h"
#include "engine/request.h"
#include "text/grammar/compiler.h"
#include "text/token_filter.h"

namespace octavo {

// Makes the filter of one choice. What the choices share is built once, and captured.
using FilterMaker = std::function<std::unique_ptr<TokenFilter>()>;

// Empty if any token will do. `tokenizer` and `compiler` may be null together. Throws InvalidArgument.
std::vector<FilterMaker> make_filters(const Request& request, const ModelInfo& model, const Tokenizer* tokenizer,
                                      grammar::Compiler* compiler);

}  // namespace octavo
