// Rewrites text before it is split into words.

#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace octavo::tokenizer {

using Normalizer = std::function<std::string(std::string_view)>;

enum class NormalForm { kNfc, kNfd, kNfkc, kNfkd };

// As Unicode 9 defines it, which is the version in `tokenizers`. Takes time O(n log n).
std::string to_normal_form(std::string_view text, NormalForm form);

}  // namespace octavo::tokenizer
