#include "schedule/ngrams.h"

namespace octavo {

// An index would cost more to build than the scans that it saves, each of which is far shorter than a step.
std::vector<TokenId> Ngrams::guess(std::span<const TokenId> tokens, int count) const {
  const auto size = static_cast<int>(tokens.size());
  int best_length = shortest - 1, best_end = 0;
  for (int end = size - 1; end > 0 && best_length < longest; --end) {
    int length = 0;
    while (length < longest && length < end && tokens[end - 1 - length] == tokens[size - 1 - length]) ++length;
    if (length > best_length) {
      best_length = length;
      best_end = end;
    }
  }
  // A match near the end runs into its own guesses, and so repeats.
  std::vector<TokenId> guesses(best_end > 0 ? count : 0);
  for (size_t index = 0; index < guesses.size(); ++index) guesses[index] = tokens[best_end + index % (size - best_end)];
  return guesses;
}

}  // namespace octavo
