#include "engine/speculator.h"

#include <algorithm>
#include <utility>

namespace octavo {
namespace {

// A sequence's pauses double with each miss, up to 2 to this power.
constexpr int kMostMisses = 6;

double seconds_since(Instant start) { return std::chrono::duration<double>(Instant::clock::now() - start).count(); }

}  // namespace

Speculator::Speculator(SpeculationOptions options, const DraftSpec& draft, const CacheSpec& main_cache, int vocab_size)
    : options_(std::move(options)),
      vocab_size_(vocab_size),
      stats_{.accepted_tokens = std::vector<uint64_t>(options_.tokens)} {
  if (!options_.model.empty()) planner_.emplace(draft, main_cache);
}

std::vector<Wish> Speculator::list_wishes(const Scheduler& scheduler) const {
  const int running = scheduler.running_count();
  if (running > options_.most_streams || (options_.is_adaptive && !ledger_.may_go_on(running))) return {};
  std::vector<Wish> wishes;
  // After a miss, recurrent layers are behind by the guesses that held.
  for (const Sequence* sequence : scheduler.streams(options_.tokens + 1)) {
    const auto found = streaks_.find(sequence->id());
    const Streak streak = found != streaks_.end() ? found->second : Streak{options_.tokens};
    const Wish wish = {sequence, std::min(streak.count, sequence->most_guesses())};
    if (streak.pause > 0 || wish.count <= 0) continue;
    const bool may_invest = !options_.is_adaptive || ledger_.may_risk(running);
    const bool is_possible = planner_ ? planner_->can_guess(wish) && (may_invest || !planner_->is_far_behind(*sequence))
                                      : !options_.ngrams.guess(sequence->tokens(), 1).empty();
    if (is_possible) wishes.push_back(wish);
  }
  return wishes;
}

Guesses Speculator::guess(const Scheduler& scheduler, const RunDraft& run_draft) {
  const std::vector<Wish> wishes = list_wishes(scheduler);
  outlay_ = 0;
  if (!planner_) {
    Guesses guesses;
    for (const auto& [sequence, count] : wishes)
      guesses[sequence->id()] = options_.ngrams.guess(sequence->tokens(), count);
    return guesses;
  }
  const Instant start = Instant::clock::now();
  planner_->keep_only(scheduler.streams(options_.tokens + 1));
  const bool catches_up =
      std::ranges::any_of(wishes, [&](Wish wish) { return planner_->is_far_behind(*wish.sequence); });
  const std::vector<Step> steps = planner_->plan(wishes);
  Guesses guesses = planner_->read(run_draft(steps));
  for (auto& [id, tokens] : guesses) {
    tokens.erase(std::ranges::find_if(tokens, [&](TokenId token) { return token >= vocab_size_; }), tokens.end());
  }
  if (catches_up) outlay_ = seconds_since(start);
  return guesses;
}

void Speculator::note(const Step& step, std::span<const Progress> reports, int running) {
  const double seconds = seconds_since(last_retired_);
  restart_clock();
  const std::optional<double> outlay = std::exchange(outlay_, std::nullopt);
  const bool only_streams = step.admissions.empty() && !reports.empty();
  if (only_streams && outlay) {
    ledger_.note_round(running, static_cast<int>(reports.size()), seconds, *outlay);
  } else if (only_streams && step.tokens.size() == step.spans.size()) {
    ledger_.note_plain_step(running, static_cast<int>(step.spans.size()), seconds);
  } else {
    ledger_.note_other_step(seconds);
  }
  for (const Progress& progress : reports) {
    if (progress.guesses > 0) {
      note_verdict(progress);
    } else if (const auto streak = streaks_.find(progress.id); streak != streaks_.end() && streak->second.pause > 0) {
      --streak->second.pause;
    }
  }
}

void Speculator::note_verdict(const Progress& progress) {
  ++stats_.drafts;
  stats_.draft_tokens += progress.guesses;
  for (int place = 0; place < progress.held; ++place) ++stats_.accepted_tokens[place];
  if (!options_.is_adaptive) return;
  auto& [count, misses, pause] = streaks_.try_emplace(progress.id, options_.tokens).first->second;
  count = std::clamp(progress.held == progress.guesses ? count + 2 : count - 1, 1, options_.tokens);
  misses = progress.held > 0 ? 0 : std::min(misses + 1, kMostMisses);
  pause = misses > 1 ? 1 << misses : 0;
}

}  // namespace octavo
