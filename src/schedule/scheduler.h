#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "cache/adapter_banks.h"
#include "cache/kv_cache.h"
#include "cache/tile_cache.h"
#include "schedule/budget.h"
#include "schedule/sequence.h"

namespace octavo {

struct SchedulerOptions {
  CacheSpec cache;
  int slots = 0;
  int step_tokens = 0;  // At most the cache's longest span.
  int step_outputs = 0;
  int span_tokens = 0;          // The most that one sequence gets of a step; 0 for no limit.
  double attention_parity = 1;  // See Budget.
  int stages = 1;               // With more than one, no step has a token that is still being drawn.
  int banks = 0;
  TileCacheSpec tiles;
};

// Decides what each step computes. It runs ahead of the device: `schedule` may be called while
// earlier steps are in flight, and `retire` takes their results in order. For one thread only.
class Scheduler {
 public:
  explicit Scheduler(const SchedulerOptions& options);

  void add(Job job);
  // Nothing more is reported of the sequence. It may have ended already.
  void abort(SequenceId id);

  // For a device that has lost all that it held, with no step in flight. Sequences will be computed again.
  void forget_device();

  // The running sequences; or none, if any is yet to draw its first token or is more than so far behind.
  std::vector<const Sequence*> streams(int most_behind) const;

  // Nothing, if no sequence can move before a step in flight is retired. Guesses are for streams, with no step in
  // flight, and get only what room is to spare. No step follows one with guesses until that is retired.
  std::optional<Step> schedule(const Guesses& guesses = {});
  // Those of the last step that was scheduled, which must be in flight.
  std::vector<Draw> last_draws() const;
  std::vector<Progress> retire(StepResult result);

  bool is_idle() const { return entries_.empty(); }
  int running_count() const { return static_cast<int>(running_.size()); }
  int waiting_count() const { return static_cast<int>(waiting_.size()); }
  uint64_t preemptions() const { return preemptions_; }
  const PagePool& pages() const { return cache_.pool(); }
  const PageStore::Traffic& host_traffic() const { return cache_.store().traffic(); }
  const TileCache::Traffic& tile_traffic() const { return tiles_.traffic(); }
  // How many sequences use each adapter, by its name.
  using Census = std::map<std::string, int>;
  const Census& running_adapters() const { return running_adapters_; }
  const Census& waiting_adapters() const { return waiting_adapters_; }
  // Aborts the process if an idle scheduler has lost a page, a slot or a bank.
  void check_idle() const;

 private:
  enum class State : uint8_t { kWaiting, kRunning, kEnded };

  // A sequence keeps its slot, lease and bank after it stops running, until its spans in flight are done.
  struct Entry {
    Sequence sequence;
    State state = State::kWaiting;
    int slot = OCTAVO_NONE;
    Lease lease;
    std::vector<int> snapshots;  // See plan_snapshots.
    int spans_in_flight = 0;
    int bank = OCTAVO_NONE;
    int overtaken = 0;  // By sequences with other adapters, while it waited for a bank.
  };
  struct SpanInFlight {
    Entry* entry;
    OctavoSpan span;
    bool draws;
  };
  // A step in the making.
  struct Draft {
    const Guesses& guesses;
    Step step;
    std::vector<SpanInFlight> spans;
    Budget budget;
    std::vector<Entry*> readers;  // The running sequences that are more than a token behind.
    bool is_closed = false;       // To admissions, because a running sequence lacks room.
    int spare_rows = 0;           // For guesses.
    Entry* first_without_bank = nullptr;
  };
  enum class Admitted : uint8_t { kYes, kLater, kNoBank, kNoRoom };
  using Queue = std::map<std::pair<int, SequenceId>, Entry*>;

  void extend_streams(Draft& draft);
  void admit_short_prompts(Draft& draft);
  void extend_readers(Draft& draft);
  void admit_in_order(Draft& draft);

  double work_of_share(const Sequence& sequence, double share, const Budget& budget) const;
  int span_end(const Entry& entry, int begin, const Budget& budget) const;
  void extend(Entry& entry, int end, Draft& draft);
  std::span<const TokenId> reserve_guesses(Entry& entry, Draft& draft);
  void retire_span(const SpanInFlight& flight, std::span<ScoredToken> answers, std::vector<Progress>& reports);
  Admitted admit(Entry& entry, Draft& draft, const Budget* whole_within = nullptr);
  bool may_have_bank(Entry& entry, Draft& draft) const;
  void start(Entry& entry, int prefix, Draft& draft);
  int take_snapshot(const Entry& entry, int end, Draft& draft);
  bool is_being_computed(const Sequence& sequence, Hit hit, const Draft& draft) const;
  bool preempt_for(Entry& entry, int length);
  void stop(Entry& entry, State state);
  void count_adapter(const Entry& entry, int change);
  void release_if_done(Entry& entry);

  SchedulerOptions options_;
  KvCache cache_;
  TileCache tiles_;
  AdapterBanks banks_;
  std::vector<int> free_slots_;
  std::unordered_map<SequenceId, Entry> entries_;
  Queue waiting_;
  Queue running_;
  std::deque<std::vector<SpanInFlight>> flights_;
  bool is_guessing_ = false;  // In the step in flight.
  uint64_t preemptions_ = 0;
  Census running_adapters_;
  Census waiting_adapters_;
};

}  // namespace octavo
