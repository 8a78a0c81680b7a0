// Reads the vocabulary and the merges, which are nearly all of a tokenizer's bytes, without
// building a Json of them. The results point into `text`, which is unescaped in place. Throws Error.

#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/bpe.h"

namespace octavo::tokenizer {

struct Tables {
  std::vector<VocabularyEntry> vocabulary;
  std::vector<MergeRule> merges;
  std::string rest;  // The document, with null in their places.
};

Tables scan_tokenizer_json(std::string& text);
std::vector<VocabularyEntry> scan_vocab_json(std::string& text);
std::vector<MergeRule> scan_merges_txt(std::string_view text);

}  // namespace octavo::tokenizer
