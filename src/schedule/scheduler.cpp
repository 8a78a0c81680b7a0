#include "schedule/scheduler.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/error.h"
#include "schedule/snapshots.h"

namespace octavo {
namespace {

// A step's work as a multiple of its token limit: less while clients wait for their next tokens.
constexpr double kWorkWhileStreaming = 0.5;
constexpr double kWorkOtherwise = 2;
// How many waiting sequences a step may pass over to admit later ones.
constexpr int kLookahead = 32;
// Those that lack a bank are quick to pass, and as many as fill a step may share the few banks with them.
constexpr int kLookaheadForBanks = 4096;
// Long chunks end at multiples of this, where kernels' tiles do.
constexpr int kChunkAlignment = 128;
// Shares of the token limit. However deep into its prompt, the first reader may have the larger,
// since smaller chunks leave a device half idle. What would buy less than the smaller goes unspent.
constexpr double kSmallestChunk = 1.0 / 16;
constexpr double kSmallestRemainder = 1.0 / 64;

}  // namespace

Scheduler::Scheduler(const SchedulerOptions& options)
    : options_(options), cache_(options.cache), tiles_(options.tiles), banks_(options.banks) {
  OCTAVO_CHECK(options.step_tokens <= options.cache.longest_span);
  for (int slot = options.slots - 1; slot >= 0; --slot) free_slots_.push_back(slot);
}

void Scheduler::add(Job job) {
  const SequenceId id = job.id;
  const auto [place, is_new] = entries_.try_emplace(id, Sequence(std::move(job), options_.cache.page_size));
  OCTAVO_CHECK(is_new);
  waiting_.emplace(place->second.sequence.rank(), &place->second);
  count_adapter(place->second, 1);
}

void Scheduler::abort(SequenceId id) {
  const auto found = entries_.find(id);
  if (found != entries_.end() && found->second.state != State::kEnded) stop(found->second, State::kEnded);
}

void Scheduler::forget_device() {
  OCTAVO_CHECK(flights_.empty());
  while (!running_.empty()) stop(*running_.begin()->second, State::kWaiting);
  cache_ = KvCache(options_.cache);
  tiles_ = TileCache(options_.tiles);
  banks_ = AdapterBanks(options_.banks);
}

std::vector<const Sequence*> Scheduler::streams(int most_behind) const {
  std::vector<const Sequence*> found;
  for (const auto& [rank, entry] : running_) {
    if (!entry->sequence.is_streaming() || entry->sequence.behind() > most_behind) return {};
    found.push_back(&entry->sequence);
  }
  return found;
}

// Until guesses are retired their sequences cannot move, and a step without those would only split the batch.
std::optional<Step> Scheduler::schedule(const Guesses& guesses) {
  if (is_guessing_) return std::nullopt;
  Draft draft = {.guesses = guesses,
                 .budget = {options_.step_tokens, options_.step_outputs, kWorkOtherwise * options_.step_tokens,
                            options_.attention_parity}};
  if (!guesses.empty()) {
    OCTAVO_CHECK(flights_.empty());
    draft.spare_rows = std::min(options_.step_tokens, options_.step_outputs);
    for (const auto& [rank, entry] : running_) draft.spare_rows -= entry->sequence.behind();
  }
  extend_streams(draft);
  admit_short_prompts(draft);
  extend_readers(draft);
  admit_in_order(draft);
  if (draft.spans.empty()) return std::nullopt;
  draft.step.copies = cache_.finish_step();
  tiles_.finish_step();
  flights_.push_back(std::move(draft.spans));
  return std::move(draft.step);
}

std::vector<Draw> Scheduler::last_draws() const {
  std::vector<Draw> found;
  int rows = 0;
  for (const auto& [entry, span, draws] : flights_.back()) {
    rows += span.output_count;
    if (draws) found.push_back({entry->sequence.id(), rows - 1 - span.guesses, entry->sequence.guesses()});
  }
  return found;
}

std::vector<Progress> Scheduler::retire(StepResult result) {
  std::vector<Progress> reports;
  std::span<ScoredToken> answers = result;
  for (const SpanInFlight& flight : flights_.front()) {
    OCTAVO_CHECK(flight.span.output_count <= std::ssize(answers));
    retire_span(flight, answers.first(flight.span.output_count), reports);
    answers = answers.subspan(flight.span.output_count);
  }
  flights_.pop_front();
  is_guessing_ = false;
  const Instant now = Instant::clock::now();
  for (Progress& progress : reports) progress.drawn = now;
  return reports;
}

void Scheduler::retire_span(const SpanInFlight& flight, std::span<ScoredToken> answers,
                            std::vector<Progress>& reports) {
  Entry& entry = *flight.entry;
  const OctavoSpan& span = flight.span;
  const size_t first = reports.size();
  if (entry.state != State::kEnded) entry.sequence.absorb(answers, reports);
  const bool has_drawn = reports.size() > first;
  if (has_drawn && reports.back().ending != Ending::kNone) stop(entry, State::kEnded);

  int kept = has_drawn ? reports[first].held : 0;
  if (span.guesses > 0) {
    // A recurrent state can only go back to before all the guesses. The next span computes those that held again.
    const bool restores = kept < span.guesses && !entry.lease.state.empty();
    if (restores) kept = 0;
    cache_.settle_backup(entry.lease, restores);
    entry.sequence.keep_guesses(kept);
  }
  const int length = span.length - span.guesses + kept;
  cache_.publish(entry.lease, entry.sequence.hashes(), length);
  cache_.trim(entry.lease, length);
  --entry.spans_in_flight;
  release_if_done(entry);
}

void Scheduler::check_idle() const {
  OCTAVO_CHECK(is_idle() && flights_.empty() && waiting_.empty() && running_.empty());
  OCTAVO_CHECK(std::ssize(free_slots_) == options_.slots && pages().free_count() == pages().size());
  OCTAVO_CHECK(banks_.is_unused() && running_adapters_.empty() && waiting_adapters_.empty());
}

// Sequences that are one token behind go first: they cost little, and someone is waiting for each.
// In a pipeline they take turns, so that each stage has its part of them to work on.
void Scheduler::extend_streams(Draft& draft) {
  bool has_streams = false;
  const int turn = ceil_div(running_count(), draft.guesses.empty() ? options_.stages : 1);
  for (auto next = running_.begin(); next != running_.end();) {
    const auto rank = next->first;
    Entry& entry = *next->second;
    const Sequence& sequence = entry.sequence;
    if (sequence.behind() > 1) {
      draft.readers.push_back(&entry);
    } else if (sequence.behind() == 1 && draft.budget.tokens > 0 && draft.budget.outputs > 0) {
      has_streams = has_streams || sequence.is_streaming();
      const bool has_turn = options_.stages == 1 || (!sequence.awaits_draw() && std::ssize(draft.spans) < turn);
      const bool has_tile =
          tiles_.reach(sequence.images(), sequence.scheduled(), sequence.wanted()) == sequence.wanted();
      if (has_turn && has_tile) extend(entry, sequence.wanted(), draft);
    }
    next = running_.upper_bound(rank);  // Extending may have preempted it, or those after it.
  }
  draft.budget.work = (has_streams ? kWorkWhileStreaming : kWorkOtherwise) * options_.step_tokens;
  if (!draft.readers.empty()) {
    const double least = work_of_share(draft.readers.front()->sequence, kSmallestChunk, draft.budget);
    draft.budget.work = std::max(draft.budget.work, least);
  }
}

double Scheduler::work_of_share(const Sequence& sequence, double share, const Budget& budget) const {
  return budget.work_of(sequence.scheduled(), sequence.scheduled() + static_cast<int>(share * options_.step_tokens));
}

// Prompts that are read in order would wait for a long one. So while the rest of this step cannot
// finish those being read, half of it goes to later prompts that it can finish.
void Scheduler::admit_short_prompts(Draft& draft) {
  double backlog = 0;
  int backlog_tokens = 0;
  for (const Entry* reader : draft.readers) {
    backlog += draft.budget.work_of(reader->sequence.scheduled(), reader->sequence.wanted());
    backlog_tokens += reader->sequence.behind();
  }
  if (backlog <= draft.budget.work && backlog_tokens <= draft.budget.tokens) return;

  Budget kept = draft.budget.half();
  if (!draft.readers.empty()) {
    // The first reader's next span may be indivisible, and would then never fit in a half.
    const Sequence& first = draft.readers.front()->sequence;
    const int least = first.first_cut(first.scheduled());
    kept.tokens = std::max(kept.tokens, least - first.scheduled());
    kept.outputs = std::max(kept.outputs, first.outputs_until(least));
  }
  int passed = 0;
  for (auto next = waiting_.begin(); next != waiting_.end() && passed < kLookahead;) {
    const Budget share = {draft.budget.tokens - kept.tokens, draft.budget.outputs - kept.outputs,
                          draft.budget.work - kept.work, kept.attention_parity};
    if (admit(*next++->second, draft, &share) != Admitted::kYes) ++passed;
  }
}

void Scheduler::extend_readers(Draft& draft) {
  for (Entry* reader : draft.readers) {
    if (reader->state != State::kRunning) continue;
    const int begin = reader->sequence.scheduled();
    const int end = span_end(*reader, begin, draft.budget);
    if (end > begin) {
      extend(*reader, end, draft);
    } else {
      draft.is_closed = true;
    }
  }
}

void Scheduler::admit_in_order(Draft& draft) {
  int passed = 0, without_bank = 0;
  for (auto next = waiting_.begin();
       next != waiting_.end() && passed < kLookahead && without_bank < kLookaheadForBanks;) {
    const Admitted admitted = admit(*next++->second, draft);
    if (admitted == Admitted::kNoRoom) return;
    if (admitted == Admitted::kLater) ++passed;
    if (admitted == Admitted::kNoBank) ++without_bank;
  }
}

int Scheduler::span_end(const Entry& entry, int begin, const Budget& budget) const {
  const Sequence& sequence = entry.sequence;
  if (budget.work <= 0) return begin;
  int end = budget.reach(begin);
  if (options_.span_tokens > 0) end = std::min(end, begin + options_.span_tokens);
  if (end < sequence.wanted() && end - begin > 4 * kChunkAlignment) end -= end % kChunkAlignment;
  // The limits on work and on one sequence's share yield to the least that can be done.
  end = std::min({std::max(end, sequence.first_cut(begin)), begin + budget.tokens, sequence.reach_from(begin)});
  // A span leaves one snapshot at most.
  const auto snapshot = std::ranges::upper_bound(entry.snapshots, begin);
  if (entry.snapshots.end() - snapshot > 1 && snapshot[1] <= end) end = snapshot[1] - 1;
  return sequence.last_cut(tiles_.reach(sequence.images(), begin, end), budget.outputs);
}

void Scheduler::extend(Entry& entry, int end, Draft& draft) {
  // Steps run in order, so this one may reuse what only those before it read.
  cache_.trim(entry.lease, entry.sequence.scheduled());
  if (!cache_.reserve(entry.lease, end)) {
    draft.is_closed = true;
    if (!preempt_for(entry, end)) return;
  }
  const int begin = entry.sequence.scheduled();
  const bool is_partial = end < entry.sequence.wanted();
  int snapshot_after = take_snapshot(entry, end, draft);
  const auto guesses = is_partial || snapshot_after > 0 ? std::span<const TokenId>() : reserve_guesses(entry, draft);
  if (!entry.lease.backup.empty()) snapshot_after = end - begin;
  KvCache::announce(entry.lease, entry.slot, draft.step.page_updates);
  tiles_.add_span(entry.sequence.images(), begin, end, draft.step);
  OctavoSpan& span = entry.sequence.advance(entry.slot, end, guesses, draft.step);
  span.snapshot_after = snapshot_after;
  // Spans run in order, so whoever is admitted next, even to this step, may count on these pages.
  if (span.token_count > 1) cache_.publish(entry.lease, entry.sequence.hashes(), end);
  ++entry.spans_in_flight;
  draft.spans.push_back({&entry, span, !is_partial});
  draft.budget.tokens -= span.token_count;
  draft.budget.outputs -= span.output_count;
  draft.budget.work -= draft.budget.work_of(begin, span.length);
  if (is_partial && draft.budget.work < work_of_share(entry.sequence, kSmallestRemainder, draft.budget)) {
    draft.budget.work = 0;
  }
}

// Guesses never take the pages that another running sequence may need in this step.
std::span<const TokenId> Scheduler::reserve_guesses(Entry& entry, Draft& draft) {
  const Sequence& sequence = entry.sequence;
  const auto found = draft.guesses.find(sequence.id());
  if (found == draft.guesses.end() || !sequence.is_streaming()) return {};
  const int count = std::min({static_cast<int>(found->second.size()), sequence.most_guesses(), draft.spare_rows,
                              draft.budget.tokens - sequence.behind(), draft.budget.outputs - 1});
  const CacheSpec& spec = options_.cache;
  const int64_t pages_needed = std::ssize(spec.groups) * (spec.pages_for(count) + running_count()) + spec.state_pages;
  if (count <= 0 || pages_needed > pages().free_count()) return {};
  OCTAVO_CHECK(cache_.reserve(entry.lease, sequence.wanted() + count));
  cache_.reserve_backup(entry.lease, entry.slot, draft.step.page_updates);
  draft.spare_rows -= count;
  is_guessing_ = true;
  return std::span(found->second).first(count);
}

// Returns the next span's `snapshot_after`.
int Scheduler::take_snapshot(const Entry& entry, int end, Draft& draft) {
  const int begin = entry.sequence.scheduled();
  const auto position = std::ranges::upper_bound(entry.snapshots, begin);
  if (position == entry.snapshots.end() || *position > end) return 0;
  const Digest& hash = entry.sequence.hashes()[*position / options_.cache.page_size - 1];
  return cache_.reserve_snapshot(hash, entry.slot, draft.step.page_updates) ? *position - begin : 0;
}

Scheduler::Admitted Scheduler::admit(Entry& entry, Draft& draft, const Budget* whole_within) {
  const Budget& budget = whole_within != nullptr ? *whole_within : draft.budget;
  const bool has_room = !draft.is_closed && !free_slots_.empty() && budget.tokens > 0 && budget.work > 0;
  if (!has_room || entry.spans_in_flight > 0) return Admitted::kNoRoom;
  if (!may_have_bank(entry, draft)) return Admitted::kNoBank;

  const Sequence& sequence = entry.sequence;
  const Hit hit = cache_.find_prefix(sequence.hashes(), [&](int end) { return sequence.can_start_at(end); });
  if (is_being_computed(sequence, hit, draft)) return Admitted::kLater;
  const int prefix = hit.prefix;
  // The step's share of the encoder is for the prompts being read.
  const bool needs_images = !sequence.images().empty() && sequence.images().back().end > prefix;
  if (whole_within != nullptr && needs_images) return Admitted::kNoRoom;
  entry.snapshots = plan_snapshots(sequence, hit, options_.cache);
  const int end = span_end(entry, prefix, budget);
  if (end <= prefix || (whole_within != nullptr && end < sequence.wanted())) return Admitted::kNoRoom;
  if (!cache_.has_room(sequence.hashes(), prefix, sequence.wanted())) return Admitted::kNoRoom;
  // Others do not wait for what this one has on the host.
  if (!draft.spans.empty() && cache_.prefetch(sequence.hashes(), prefix)) return Admitted::kLater;

  start(entry, prefix, draft);
  if (end < sequence.wanted()) draft.readers.push_back(&entry);
  extend(entry, end, draft);
  return Admitted::kYes;
}

// Sequences whose adapters are in the banks overtake one that waits for a bank, or steps would be small. But once a
// full step's worth have, the banks are left to empty.
bool Scheduler::may_have_bank(Entry& entry, Draft& draft) const {
  const std::shared_ptr<const Adapter>& adapter = entry.sequence.adapter();
  if (!adapter) return true;
  Entry*& first = draft.first_without_bank;
  if (first != nullptr && first->overtaken >= options_.slots) return false;
  if (banks_.has_room_for(*adapter)) return true;
  if (first == nullptr) first = &entry;
  return false;
}

void Scheduler::start(Entry& entry, int prefix, Draft& draft) {
  Sequence& sequence = entry.sequence;
  entry.lease = cache_.open(sequence.hashes(), prefix);
  entry.slot = free_slots_.back();
  free_slots_.pop_back();
  count_adapter(entry, -1);
  entry.state = State::kRunning;
  count_adapter(entry, 1);
  running_.insert(waiting_.extract(sequence.rank()));
  if (sequence.adapter()) {
    entry.bank = banks_.acquire(sequence.adapter(), draft.step);
    if (draft.first_without_bank != nullptr) ++draft.first_without_bank->overtaken;
  }
  draft.step.admissions.emplace_back(sequence.start(entry.slot, prefix)).bank = entry.bank;
}

// Whether a running sequence is about to lengthen the hit, with a page or with a snapshot.
bool Scheduler::is_being_computed(const Sequence& sequence, Hit hit, const Draft& draft) const {
  const int page_size = options_.cache.page_size;
  const auto will_reach = [&](const Entry* reader, int position) {
    const Sequence& other = reader->sequence;
    const size_t page = position / page_size - 1;
    return reader->state == State::kRunning && other.scheduled() < position && page < other.hashes().size() &&
           page < sequence.hashes().size() && other.hashes()[page] == sequence.hashes()[page];
  };
  const bool wants_page = sequence.can_start_at(hit.branch + page_size);
  const bool wants_snapshot = hit.branch > hit.prefix;
  if (wants_snapshot && cache_.is_snapshot_coming(sequence.hashes()[hit.branch / page_size - 1])) return true;
  return std::ranges::any_of(draft.readers, [&](const Entry* reader) {
    return (wants_page && will_reach(reader, hit.branch + page_size)) ||
           (wants_snapshot && will_reach(reader, hit.branch) &&
            std::ranges::binary_search(reader->snapshots, hit.branch));
  });
}

// Stops the last running sequences until the entry's lease has grown, or cannot in this step.
bool Scheduler::preempt_for(Entry& entry, int length) {
  do {
    // A sequence that holds a slot without running is about to give its pages back.
    const bool pages_are_coming = std::ssize(free_slots_) + running_count() < options_.slots;
    if (pages_are_coming || cache_.store().holds_pages()) return false;
    Entry& victim = *running_.rbegin()->second;
    ++preemptions_;
    stop(victim, State::kWaiting);
    if (&victim == &entry) return false;
  } while (!cache_.reserve(entry.lease, length));
  return true;
}

void Scheduler::stop(Entry& entry, State state) {
  auto place = (entry.state == State::kRunning ? running_ : waiting_).extract(entry.sequence.rank());
  if (state == State::kWaiting) waiting_.insert(std::move(place));
  count_adapter(entry, -1);
  entry.state = state;
  count_adapter(entry, 1);
  release_if_done(entry);
}

void Scheduler::count_adapter(const Entry& entry, int change) {
  if (!entry.sequence.adapter() || entry.state == State::kEnded) return;
  Census& census = entry.state == State::kRunning ? running_adapters_ : waiting_adapters_;
  const std::string& name = entry.sequence.adapter()->name;
  census[name] += change;
  if (census[name] == 0) census.erase(name);
}

void Scheduler::release_if_done(Entry& entry) {
  if (entry.state == State::kRunning || entry.spans_in_flight > 0) return;
  if (entry.slot != OCTAVO_NONE) {
    cache_.close(std::exchange(entry.lease, {}));
    free_slots_.push_back(std::exchange(entry.slot, OCTAVO_NONE));
  }
  if (entry.bank != OCTAVO_NONE) banks_.release(std::exchange(entry.bank, OCTAVO_NONE));
  if (entry.state == State::kEnded) entries_.erase(entry.sequence.id());
}

}  // namespace octavo
