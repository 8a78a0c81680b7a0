#pragma once

#include <functional>
#include <span>
#include <vector>

#include "cache/page_store.h"

namespace octavo {

// The pages that one sequence holds. Only KvCache changes it.
struct Lease {
  struct Table {
    int first = 0;  // Entries before this one are no longer held.
    std::vector<PageId> pages;
  };
  std::vector<Table> tables;  // One for each group.
  std::vector<PageId> state;
  std::vector<PageId> backup;  // Of the state, while guesses are in flight.
  int announced = 0;           // Entries that the device has been told of.
  int published = 0;           // Entries that others can find.
  bool is_state_announced = false;
};

// How much of a sequence the cache has. Both are ends of pages, or 0.
struct Hit {
  int prefix = 0;  // The furthest from which every layer can resume.
  // The furthest for the attention layers alone. If it is further, sequences branch here and a
  // snapshot of the recurrent state would serve the next.
  int branch = 0;
};

// Decides which pages hold which tokens; their contents are the back end's. Positions and lengths
// count tokens, and `hashes` are a sequence's PageHashes. Whatever is opened, reserved or fetched
// is for the step in the making, until `finish_step`.
class KvCache {
 public:
  explicit KvCache(const CacheSpec& spec) : spec_(spec), store_(spec) {}

  const CacheSpec& spec() const { return spec_; }
  const PageStore& store() const { return store_; }
  const PagePool& pool() const { return store_.device(); }

  // Among the positions that `allowed` accepts.
  Hit find_prefix(std::span<const Digest> hashes, const std::function<bool(int position)>& allowed) const;

  // Whether the free pages would let a lease on the prefix just found grow to `length`. The next
  // two need that.
  bool has_room(std::span<const Digest> hashes, int prefix, int length) const;
  // Fetches some of the prefix from the host, beside the step. False if the device has all of it.
  bool prefetch(std::span<const Digest> hashes, int prefix);
  Lease open(std::span<const Digest> hashes, int prefix);

  // Grows the lease to `length`; or, if the cache is full, changes nothing.
  [[nodiscard]] bool reserve(Lease& lease, int length);
  // Appends the table entries that the device has yet to learn.
  static void announce(Lease& lease, int slot, std::vector<OctavoPageUpdate>& updates);
  // Lets others find the full pages within `length`, which must never be written again.
  void publish(Lease& lease, std::span<const Digest> hashes, int length);
  // Gives back the pages that resuming at `position` does not need.
  void trim(Lease& lease, int position);
  void close(const Lease& lease);

  // Gives the slot pages for a snapshot of the state at the end of the page with this hash, unless
  // there is one already or the cache is full. Later steps can find it.
  bool reserve_snapshot(const Digest& hash, int slot, std::vector<OctavoPageUpdate>& updates);
  bool is_snapshot_coming(const Digest& hash) const { return store_.is_coming({hash, group_count()}); }

  // Gives the slot pages for a snapshot that only it will use. They must be free.
  void reserve_backup(Lease& lease, int slot, std::vector<OctavoPageUpdate>& updates);
  // Once that is written: gives back those pages, or else the state's, whose place they take.
  void settle_backup(Lease& lease, bool restores);

  // The copies that the step must make.
  std::vector<OctavoCopy> finish_step() { return store_.finish_step(); }

 private:
  // Resuming at `position` needs the pages from this one up to the position's own.
  int first_needed(int group, int position) const;
  int group_count() const { return static_cast<int>(spec_.groups.size()); }
  bool has_snapshot(const Digest& hash) const;
  // What resuming at `prefix` needs: each group's pages in turn, and then the snapshot's.
  std::vector<PageKey> keys_of(std::span<const Digest> hashes, int prefix) const;

  CacheSpec spec_;
  PageStore store_;
};

}  // namespace octavo
