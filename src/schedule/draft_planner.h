#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "cache/kv_cache.h"
#include "schedule/sequence.h"
#include "step/draft.h"

namespace octavo {

// How many tokens to guess for a sequence, all of whose own are known.
struct Wish {
  const Sequence* sequence;
  int count;
};

// Turns wishes into the steps of a draft model. That reads a sequence only once it is to guess for it, so it costs
// nothing while speculation is off.
class DraftPlanner {
 public:
  DraftPlanner(const DraftSpec& model, const CacheSpec& main_cache);

  bool can_guess(const Wish& wish) const { return wish.sequence->wanted() + wish.count <= model_.limits.positions; }
  // Whether it has more than a few of the sequence's tokens to read first.
  bool is_far_behind(const Sequence& sequence) const;

  // These take turns. A wish that the draft's cache has no room for gets fewer guesses, or none.
  std::vector<Step> plan(std::span<const Wish> wishes);
  Guesses read(std::span<const StepResult> results);

  // Gives back what is kept for all sequences but these.
  void keep_only(std::span<const Sequence* const> sequences);
  // See Scheduler.
  void forget_device() {
    keep_only({});
    cache_ = KvCache(cache_.spec());
  }

 private:
  struct Entry {
    int slot = 0;
    Lease lease;
    int length = 0;  // On the device.
    int known = 0;   // How much of that was the sequence's own when it was computed. The rest is of `guesses`.
    std::vector<TokenId> guesses;
    bool is_admitted = false;
  };
  struct Turn {
    const Sequence* sequence;
    Entry* entry;
    int next;  // The position to compute.
    int end;
  };

  Entry* find_or_open(const Sequence& sequence);
  bool add_span(Turn& turn, Step& step);

  DraftSpec model_;
  KvCache cache_;
  std::vector<int> free_slots_;
  std::unordered_map<SequenceId, Entry> entries_;
  std::vector<SequenceId> draws_;  // For each query of the planned steps.
};

}  // namespace octavo
