#pragma once

#include <array>

namespace octavo {

// Keeps the account of what speculation gains and loses, against the measured time of plain steps. It may lose a
// small share of the engine's time, and one round more. Times are in seconds, and `streams` counts running sequences.
class Ledger {
 public:
  static constexpr double kAllowance = 0.02;

  // Whether a round may be tried that could well lose.
  bool may_risk(int streams) const { return has_baseline(streams) && credit_ >= 0; }
  // Whether one like the last few may follow.
  bool may_go_on(int streams) const { return has_baseline(streams) && (credit_ >= 0 || recent_gain_ > 0); }

  // A step that only draws a token for each of `tokens` sequences.
  void note_plain_step(int streams, int tokens, double seconds);
  // All from the end of the step before to the end of one with guesses. `outlay` is the part that later rounds will
  // not repeat.
  void note_round(int streams, int tokens, double seconds, double outlay);
  void note_other_step(double seconds) { credit_ += kAllowance * seconds; }

 private:
  struct Baseline {
    double seconds_per_token = 0;
    int rounds_left = 0;  // Until it must be measured again.
  };

  static int size_class(int streams);
  bool has_baseline(int streams) const;

  std::array<Baseline, 64> baselines_;
  double credit_ = 0;
  double recent_gain_ = 0;
};

}  // namespace octavo
