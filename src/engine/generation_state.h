#pragma once

#include <memory>
#include <vector>

#include "engine/choice.h"
#include "engine/generation.h"
#include "engine/loop.h"
#include "engine/meter.h"

namespace octavo {

struct Generation::State {
  // The choices are the sequences that count from `first_id`.
  State(Request submitted, const Tokenizer* tokenizer, Loop& engine_loop, SequenceId first_sequence,
        std::shared_ptr<Mailbox> inbox, Meter request_meter);
  ~State();

  Update poll();

  Request request;
  Loop& loop;
  SequenceId first_id;
  std::shared_ptr<Mailbox> mailbox;
  Meter meter;
  StopStrings stops;
  std::vector<Choice> choices;
  int unfinished;
  bool has_prompt_result = false;
  std::vector<Progress> unread;
};

}  // namespace octavo
