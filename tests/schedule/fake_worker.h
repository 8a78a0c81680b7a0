// A worker whose every token is a hash of all that a real one would read for it, so that a wrong,
// stale or shared page changes the answer.

#pragma once

#include <map>
#include <set>
#include <vector>

#include "schedule/scheduler.h"

namespace octavo::test {

// Drawn tokens are below this.
inline constexpr TokenId kFakeVocabulary = 6;
// A run of tokens from this id up is an indivisible span: each sees the whole run.
inline constexpr TokenId kFirstImageToken = 100;

inline constexpr int kFakeFeatures = 3;  // Of a tile.

struct Outcome {
  std::vector<ScoredToken> tokens;
  std::vector<ScoredToken> prompt_logprobs;
  Ending ending = Ending::kNone;
  int cached_tokens = 0;
};

// What a job gives with no cache and no neighbours.
Outcome run_alone(const Job& job, const CacheSpec& cache);

class FakeWorker {
 public:
  explicit FakeWorker(const SchedulerOptions& options);

  // Fails the test if the step breaks a limit or a promise of octavo/backend.h.
  StepResult run(const Step& step);

 private:
  struct Cell {
    uint64_t value = 0;
    int private_until = 0;  // Before this step, only `writer` may read it.
    int writer = 0;
  };
  struct Slot {
    Admission admission;
    int length = 0;
    TokenId last_drawn = OCTAVO_NONE;
    std::map<std::pair<int, int>, PageId> pages;
  };

  void check_limits(const Step& step) const;
  void copy_page(const OctavoCopy& copy);
  Cell& cell(int slot, int group, int position);
  Cell& state_cell(int slot, int entry);
  std::vector<uint64_t> hash_insets(const Step& step);
  uint64_t compute_row(const OctavoSpan& span, std::span<const TokenId> tokens, int row, uint64_t inset);

  SchedulerOptions options_;
  std::vector<Cell> cells_;
  std::vector<Cell> host_cells_;
  std::set<PageId> moving_;  // Pages that are copied beside this step.
  std::vector<Slot> slots_;
  std::vector<Digest> banks_;
  std::vector<Digest> places_;
  int step_number_ = 0;
};

}  // namespace octavo::test
