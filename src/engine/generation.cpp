#include "engine/generation.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/error.h"
#include "engine/generation_state.h"

namespace octavo {

Generation::State::State(Request submitted, const Tokenizer* tokenizer, Loop& engine_loop, SequenceId first_sequence,
                         std::shared_ptr<Mailbox> inbox, Meter request_meter)
    : request(std::move(submitted)),
      loop(engine_loop),
      first_id(first_sequence),
      mailbox(std::move(inbox)),
      meter(std::move(request_meter)),
      stops(request.params.stop),
      choices(request.params.n, Choice(request, tokenizer, stops)),
      unfinished(request.params.n) {}

Generation::State::~State() {
  mailbox->silence();
  if (unfinished > 0) meter.count_unfinished(loop.failure().has_value());
  for (size_t index = 0; index < choices.size(); ++index) {
    if (!choices[index].finished()) loop.abort(first_id + index);
  }
}

Update Generation::State::poll() {
  std::ranges::move(mailbox->take(), std::back_inserter(unread));
  if (choices.size() > 1) std::ranges::stable_sort(unread, {}, &Progress::id);

  Update update;
  if (!has_prompt_result) {
    // The other choices wait for the first, which brings the news of the prompt.
    if (unread.empty() || unread.front().id != first_id) return update;
    update.prompt = {unread.front().cached_tokens, std::move(unread.front().prompt_logprobs)};
    has_prompt_result = true;
  }
  for (Progress& progress : unread) {
    const auto index = static_cast<int>(progress.id - first_id);
    Choice& choice = choices[index];
    if (choice.finished()) continue;
    if (update.choices.empty() || update.choices.back().index != index) update.choices.push_back({.index = index});
    meter.count_token(index, progress);
    choice.push(std::move(progress.token), progress.ending, update.choices.back());
    if (!choice.finished()) continue;
    meter.count_finish(index, update.choices.back().finish->reason);
    --unfinished;
    if (progress.ending == Ending::kNone) loop.abort(progress.id);
  }
  unread.clear();
  return update;
}

Generation::Generation(std::unique_ptr<State> state) : state_(std::move(state)) {}
Generation::~Generation() = default;
Generation::Generation(Generation&&) noexcept = default;
Generation& Generation::operator=(Generation&&) noexcept = default;

const Request& Generation::request() const { return state_->request; }

Update Generation::poll() { return state_->poll(); }

Update Generation::wait() {
  OCTAVO_CHECK(!finished());
  while (true) {
    state_->mailbox->wait();
    if (Update update = poll(); !update.choices.empty()) return update;
  }
}

bool Generation::finished() const { return state_->unfinished == 0; }

}  // namespace octavo
