#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "engine/speculation_options.h"
#include "engine/stats.h"
#include "schedule/draft_planner.h"
#include "schedule/ledger.h"
#include "schedule/scheduler.h"

namespace octavo {

// Decides when to guess, and guesses. A round is the guessing, and the step that checks the guesses. It depends on
// the clock, which no answer does. For the engine's thread only.
class Speculator {
 public:
  using RunDraft = std::function<std::vector<StepResult>(const std::vector<Step>&)>;

  Speculator(SpeculationOptions options, const DraftSpec& draft, const CacheSpec& main_cache, int vocab_size);

  // Whether a round is worth waiting for the steps in flight.
  bool wants_round(const Scheduler& scheduler) const { return !list_wishes(scheduler).empty(); }
  // Begins one, with no step in flight.
  Guesses guess(const Scheduler& scheduler, const RunDraft& run_draft);

  // For each step as it is retired, with the number of sequences that ran.
  void note(const Step& step, std::span<const Progress> reports, int running);
  // After the engine has been idle.
  void restart_clock() { last_retired_ = Instant::clock::now(); }
  void forget(SequenceId id) { streaks_.erase(id); }
  void forget_device() {
    if (planner_) planner_->forget_device();
  }

  const SpeculationStats& stats() const { return stats_; }

 private:
  // How a sequence's guesses have fared lately.
  struct Streak {
    int count = 0;   // For its next round.
    int misses = 0;  // Rounds in a row in which none held.
    int pause = 0;   // Tokens until its next round.
  };

  std::vector<Wish> list_wishes(const Scheduler& scheduler) const;
  void note_verdict(const Progress& progress);

  SpeculationOptions options_;
  int vocab_size_;
  std::optional<DraftPlanner> planner_;
  Ledger ledger_;
  std::unordered_map<SequenceId, Streak> streaks_;
  Instant last_retired_;
  std::optional<double> outlay_;  // During a round; see Ledger.
  SpeculationStats stats_;
};

}  // namespace octavo
