#include "text/tokenizer/pre_tokenizer.h"

#include <utility>

#include "text/tokenizer/byte_level.h"

namespace octavo::tokenizer {
namespace {

bool joins(SplitBehavior behavior, bool left_is_delimiter, bool right_is_delimiter) {
  switch (behavior) {
    case SplitBehavior::kMergedWithPrevious: return !left_is_delimiter && right_is_delimiter;
    case SplitBehavior::kMergedWithNext: return left_is_delimiter && !right_is_delimiter;
    case SplitBehavior::kContiguous: return left_is_delimiter == right_is_delimiter;
    default: return false;
  }
}

}  // namespace

PreTokenizer split_on(Pattern pattern, SplitBehavior behavior, bool invert) {
  return [pattern = std::move(pattern), behavior, invert](Piece piece, const PieceSink& sink) {
    Range part{0, 0};
    bool ends_in_delimiter = false;
    const auto emit = [&] {
      if (part.begin == part.end || (behavior == SplitBehavior::kRemoved && ends_in_delimiter)) return;
      sink({piece.text.substr(part.begin, part.end - part.begin), piece.starts_input && part.begin == 0});
    };
    const auto advance = [&](size_t end, bool is_delimiter) {
      if (!joins(behavior, ends_in_delimiter, is_delimiter)) {
        emit();
        part.begin = part.end;
      }
      part.end = end;
      ends_in_delimiter = is_delimiter;
    };
    for (const Range& match : pattern.find_all(piece.text)) {
      if (part.end < match.begin) advance(match.begin, invert);
      advance(match.end, !invert);
    }
    if (part.end < piece.text.size()) advance(piece.text.size(), invert);
    emit();
  };
}

PreTokenizer mark_spaces(std::string space, PrependScheme scheme) {
  return [space = std::move(space), scheme, blank = Pattern::literal(" ")](Piece piece, const PieceSink& sink) {
    std::string text = blank.replace_all(piece.text, space);
    const bool wanted = scheme == PrependScheme::kAlways || (scheme == PrependScheme::kFirst && piece.starts_input);
    if (wanted && !text.starts_with(space)) text.insert(0, space);
    sink({text, piece.starts_input});
  };
}

PreTokenizer spell_bytes() {
  return [](Piece piece, const PieceSink& sink) { sink({to_byte_level(piece.text), piece.starts_input}); };
}

}  // namespace octavo::tokenizer
