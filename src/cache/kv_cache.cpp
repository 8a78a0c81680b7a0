#include "cache/kv_cache.h"

#include <algorithm>

namespace octavo {

int KvCache::first_needed(int group, int position) const {
  return std::max(0, position - groups_[group].lookback) / page_size_;
}

int KvCache::find_prefix(std::span<const Digest> hashes, const std::function<bool(int position)>& allowed) const {
  // A group that looks back a short way can accept a long prefix and refuse a shorter one, so every
  // candidate is tried, until a group misses a page that even the last candidate needs.
  const auto candidates = static_cast<int>(hashes.size());
  std::vector<int> last_missing(groups_.size(), -1);
  int best = 0;
  for (int index = 0; index < candidates; ++index) {
    const int position = (index + 1) * page_size_;
    bool accepted = true;
    for (int group = 0; group < group_count(); ++group) {
      if (!pool_.find({hashes[index], group})) last_missing[group] = index;
      if (last_missing[group] >= first_needed(group, candidates * page_size_)) return best;
      accepted = accepted && last_missing[group] < first_needed(group, position);
    }
    if (accepted && allowed(position)) best = position;
  }
  return best;
}

std::optional<Lease> KvCache::open(std::span<const Digest> hashes, int prefix, int length) {
  const int hits = prefix / page_size_;
  Lease lease = {.published = hits};
  int cost = (pages_for(length) - hits) * group_count();
  for (int group = 0; group < group_count(); ++group) {
    Lease::Table& table = lease.tables.emplace_back(first_needed(group, prefix), std::vector<PageId>(hits));
    for (int index = table.first; index < hits; ++index) {
      table.pages[index] = pool_.find({hashes[index], group}).value();
      cost += pool_.is_free(table.pages[index]) ? 1 : 0;
    }
  }
  if (cost > pool_.free_count()) return std::nullopt;
  for (const Lease::Table& table : lease.tables) {
    for (int index = table.first; index < hits; ++index) pool_.retain(table.pages[index]);
  }
  return lease;
}

bool KvCache::reserve(Lease& lease, int length) {
  const int missing = pages_for(length) - static_cast<int>(lease.tables.front().pages.size());
  if (missing * group_count() > pool_.free_count()) return false;
  for (Lease::Table& table : lease.tables) {
    for (int i = 0; i < missing; ++i) table.pages.push_back(pool_.allocate());
  }
  return true;
}

void KvCache::announce(Lease& lease, int slot, std::vector<OctavoPageUpdate>& updates) {
  const auto end = static_cast<int>(lease.tables.front().pages.size());
  for (int group = 0; group < std::ssize(lease.tables); ++group) {
    const Lease::Table& table = lease.tables[group];
    for (int index = std::max(table.first, lease.announced); index < end; ++index) {
      updates.push_back({.slot = slot, .group = group, .index = index, .page = table.pages[index]});
    }
  }
  lease.announced = end;
}

void KvCache::publish(Lease& lease, std::span<const Digest> hashes, int length) {
  const int end = std::min(length / page_size_, static_cast<int>(hashes.size()));
  for (int& index = lease.published; index < end; ++index) {
    for (int group = 0; group < group_count(); ++group) {
      const Lease::Table& table = lease.tables[group];
      if (index >= table.first) pool_.publish(table.pages[index], {hashes[index], group});
    }
  }
}

void KvCache::trim(Lease& lease, int position) {
  for (int group = 0; group < group_count(); ++group) {
    Lease::Table& table = lease.tables[group];
    while (table.first < first_needed(group, position)) pool_.release(table.pages[table.first++]);
  }
}

// Last pages first, so that they are evicted first: a prefix is of no use without its start.
void KvCache::close(const Lease& lease) {
  for (auto index = static_cast<int>(lease.tables.front().pages.size()) - 1; index >= 0; --index) {
    for (const Lease::Table& table : lease.tables) {
      if (index >= table.first) pool_.release(table.pages[index]);
    }
  }
}

}  // namespace octavo
