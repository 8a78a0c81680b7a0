// Splits text into the words that BPE encodes one by one.

#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "text/tokenizer/pattern.h"

namespace octavo::tokenizer {

struct Piece {
  std::string_view text;  // Never empty.
  bool starts_input;
};

using PieceSink = std::function<void(Piece)>;

// Passes the parts of a piece to the sink, in order.
using PreTokenizer = std::function<void(Piece, const PieceSink&)>;

// What becomes of a delimiter.
enum class SplitBehavior { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

// Which pieces get a leading space.
enum class PrependScheme { kAlways, kFirst, kNever };

// `invert` makes delimiters of what the pattern does not match.
PreTokenizer split_on(Pattern pattern, SplitBehavior behavior, bool invert = false);

// Writes `space` for each space, and before the piece if the scheme asks and none is there.
PreTokenizer mark_spaces(std::string space, PrependScheme scheme);

PreTokenizer spell_bytes();

}  // namespace octavo::tokenizer
