#include "engine/choice.h"

#include <algorithm>

#include "base/utf8.h"

namespace octavo {

Choice::Choice(const Request& request, const Tokenizer* tokenizer, const StopStrings& stops)
    : params_(&request.params), matcher_(stops, request.params.include_stop_str_in_output) {
  if (tokenizer != nullptr) {
    detokenizer_.emplace(*tokenizer, request.prompt, params_->skip_special_tokens, params_->kept_special_tokens);
  }
}

void Choice::push(ScoredToken token, Ending ending, ChoiceDelta& delta) {
  if (params_->max_tokens == 0 && ending != Ending::kAbort) {
    delta.finish = {FinishReason::kLength};
  } else if (ending == Ending::kDeadEnd || ending == Ending::kAbort) {
    delta.finish = append(std::nullopt, ending, delta.text);
  } else {
    delta.text_offsets.push_back(character_count_);
    delta.finish = append(token.token, ending, delta.text);
    delta.tokens.push_back(std::move(token));
  }
  finished_ = delta.finish.has_value();
}

std::optional<Finish> Choice::append(std::optional<TokenId> token, Ending ending, std::string& text) {
  ++token_count_;
  if (detokenizer_) {
    const bool is_shown = ending != Ending::kStopToken || params_->include_stop_str_in_output;
    std::string piece = token && is_shown ? detokenizer_->push(*token) : "";
    if (ending != Ending::kNone) piece += detokenizer_->finish();
    character_count_ += static_cast<int>(std::ssize(piece) - std::ranges::count_if(piece, is_continuation));
    if (const std::string* stop = matcher_.push(piece, token_count_ > params_->min_tokens, text)) {
      return Finish{FinishReason::kStop, *stop};
    }
  }
  if (ending == Ending::kNone) return std::nullopt;
  matcher_.finish(text);
  if (ending == Ending::kAbort) return Finish{FinishReason::kAbort};
  if (!token || ending == Ending::kLength) return Finish{FinishReason::kLength};
  const bool is_requested = std::ranges::find(params_->stop_token_ids, *token) != params_->stop_token_ids.end();
  return is_requested ? Finish{FinishReason::kStop, *token} : Finish{FinishReason::kStop};
}

}  // namespace octavo
