#include "schedule/ledger.h"

#include <algorithm>
#include <cmath>

namespace octavo {
namespace {

// Contexts grow and machines get busy, so after this many rounds plain steps are timed again.
constexpr int kRoundsPerBaseline = 48;
// Old gains and allowances pay for no more losses than this many plain steps take.
constexpr double kMostCreditInSteps = 4;
constexpr double kSmoothing = 0.25;

}  // namespace

// Sizes within a class differ by less than a fifth.
int Ledger::size_class(int streams) { return static_cast<int>(4 * std::log2(std::max(streams, 1))); }

bool Ledger::has_baseline(int streams) const { return baselines_.at(size_class(streams)).rounds_left > 0; }

void Ledger::note_plain_step(int streams, int tokens, double seconds) {
  auto& [seconds_per_token, rounds_left] = baselines_.at(size_class(streams));
  const double sample = seconds / tokens;
  // One step may have been held up. So the first is not trusted alone, and an estimate rises only slowly.
  if (seconds_per_token > 0) rounds_left = kRoundsPerBaseline;
  seconds_per_token =
      seconds_per_token > 0 ? std::min(sample, std::lerp(seconds_per_token, sample, kSmoothing)) : sample;
  credit_ = std::min(credit_ + kAllowance * seconds, kMostCreditInSteps * streams * seconds_per_token);
}

void Ledger::note_round(int streams, int tokens, double seconds, double outlay) {
  auto& [seconds_per_token, rounds_left] = baselines_.at(size_class(streams));
  --rounds_left;
  const double worth = tokens * seconds_per_token, gain = worth - seconds;
  credit_ = std::min(credit_ + gain + kAllowance * worth, kMostCreditInSteps * streams * seconds_per_token);
  recent_gain_ = std::lerp(recent_gain_, gain + outlay, kSmoothing);
}

}  // namespace octavo
