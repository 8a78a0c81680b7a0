#pragma once

#include <optional>

#include "engine/output.h"
#include "engine/request.h"
#include "engine/stop_matcher.h"
#include "schedule/job.h"
#include "text/tokenizer/detokenizer.h"

namespace octavo {

// Turns one choice's tokens into text, and decides where and why it ends.
class Choice {
 public:
  // The arguments must outlive this. Without a tokenizer there is no text.
  Choice(const Request& request, const Tokenizer* tokenizer, const StopStrings& stops);

  bool finished() const { return finished_; }
  // Not to be called once finished.
  void push(ScoredToken token, Ending ending, ChoiceDelta& delta);

 private:
  std::optional<Finish> append(std::optional<TokenId> token, Ending ending, std::string& text);

  const SamplingParams* params_;
  std::optional<Detokenizer> detokenizer_;
  StopMatcher matcher_;
  int token_count_ = 0;
  int character_count_ = 0;
  bool finished_ = false;
};

}  // namespace octavo
