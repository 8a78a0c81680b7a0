#pragma once

#include <functional>
#include <span>
#include <vector>

#include "cache/page_pool.h"
#include "step/cache_spec.h"
#include "step/step.h"

namespace octavo {

// The pages that one sequence holds. Only KvCache changes it.
struct Lease {
  struct Table {
    int first = 0;  // Entries before this one are no longer held.
    std::vector<PageId> pages;
  };
  std::vector<Table> tables;  // One for each group.
  int announced = 0;          // Entries that the device has been told of.
  int published = 0;          // Entries that others can find.
};

// Decides which pages hold which tokens; their contents are the back end's. Positions and lengths
// count tokens, and `hashes` are a sequence's PageHashes.
class KvCache {
 public:
  explicit KvCache(const CacheSpec& spec) : page_size_(spec.page_size), groups_(spec.groups), pool_(spec.pages) {}

  int page_size() const { return page_size_; }
  const PagePool& pool() const { return pool_; }

  // The furthest end of a page from which every group can resume and that `allowed` accepts, or 0.
  int find_prefix(std::span<const Digest> hashes, const std::function<bool(int position)>& allowed) const;

  // A lease on the prefix just found, if the free pages would let it grow to `length`.
  std::optional<Lease> open(std::span<const Digest> hashes, int prefix, int length);
  // Grows the lease to `length`; or, if the cache is full, changes nothing.
  [[nodiscard]] bool reserve(Lease& lease, int length);
  // Appends the table entries that the device has yet to learn.
  static void announce(Lease& lease, int slot, std::vector<OctavoPageUpdate>& updates);
  // Lets others find the full pages within `length`, which must never be written again.
  void publish(Lease& lease, std::span<const Digest> hashes, int length);
  // Gives back the pages that resuming at `position` does not need.
  void trim(Lease& lease, int position);
  void close(const Lease& lease);

 private:
  int pages_for(int length) const { return (length + page_size_ - 1) / page_size_; }
  // Resuming at `position` needs the pages from this one up to the position's own.
  int first_needed(int group, int position) const;
  int group_count() const { return static_cast<int>(groups_.size()); }

  int page_size_;
  std::vector<CacheGroup> groups_;
  PagePool pool_;
};

}  // namespace octavo
