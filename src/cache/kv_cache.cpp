#include "cache/kv_cache.h"

#include <algorithm>

namespace octavo {

int KvCache::first_needed(int group, int position) const {
  return std::max(0, position - spec_.groups[group].lookback) / spec_.page_size;
}

// A snapshot's pages are keyed as if each were one more group.
bool KvCache::has_snapshot(const Digest& hash) const {
  for (int piece = 0; piece < spec_.state_pages; ++piece) {
    if (!store_.has({hash, group_count() + piece})) return false;
  }
  return true;
}

std::vector<PageKey> KvCache::keys_of(std::span<const Digest> hashes, int prefix) const {
  const int hits = prefix / spec_.page_size;
  std::vector<PageKey> keys;
  for (int group = 0; group < group_count(); ++group) {
    for (int index = first_needed(group, prefix); index < hits; ++index) keys.push_back({hashes[index], group});
  }
  for (int piece = 0; hits > 0 && piece < spec_.state_pages; ++piece) {
    keys.push_back({hashes[hits - 1], group_count() + piece});
  }
  return keys;
}

Hit KvCache::find_prefix(std::span<const Digest> hashes, const std::function<bool(int position)>& allowed) const {
  // A layer that looks back a short way can accept a long prefix and refuse a shorter one, so every
  // candidate is tried, until a group misses a page that even the last candidate needs.
  const auto candidates = static_cast<int>(hashes.size());
  std::vector<int> last_missing(group_count(), -1);
  Hit hit;
  for (int index = 0; index < candidates; ++index) {
    const int position = (index + 1) * spec_.page_size;
    bool accepted = true;
    for (int group = 0; group < group_count(); ++group) {
      if (!store_.has({hashes[index], group})) last_missing[group] = index;
      if (last_missing[group] >= first_needed(group, candidates * spec_.page_size)) return hit;
      accepted = accepted && last_missing[group] < first_needed(group, position);
    }
    if (!accepted || !allowed(position)) continue;
    hit.branch = position;
    if (has_snapshot(hashes[index])) hit.prefix = position;
  }
  return hit;
}

bool KvCache::has_room(std::span<const Digest> hashes, int prefix, int length) const {
  int64_t cost = int64_t{spec_.state_pages} * (prefix > 0 ? 2 : 1);
  for (int group = 0; group < group_count(); ++group) {
    cost +=
        std::min(spec_.pages_for(length) - first_needed(group, prefix), spec_.peak_pages(spec_.groups[group], length));
  }
  cost -= std::ranges::count_if(keys_of(hashes, prefix), [&](const PageKey& key) { return store_.is_in_use(key); });
  return cost <= pool().free_count();
}

bool KvCache::prefetch(std::span<const Digest> hashes, int prefix) {
  return spec_.host_pages > 0 && store_.prefetch(keys_of(hashes, prefix));
}

Lease KvCache::open(std::span<const Digest> hashes, int prefix) {
  const int hits = prefix / spec_.page_size;
  const std::vector<PageId> pages = store_.acquire(keys_of(hashes, prefix));
  Lease lease = {.published = hits};
  auto next = pages.begin();
  for (int group = 0; group < group_count(); ++group) {
    Lease::Table& table = lease.tables.emplace_back(first_needed(group, prefix), std::vector<PageId>(hits));
    for (int index = table.first; index < hits; ++index) table.pages[index] = *next++;
  }
  // The state changes with every token, so the sequence needs a copy of its own.
  for (int piece = 0; piece < spec_.state_pages; ++piece) {
    lease.state.push_back(hits > 0 ? store_.clone(*next++) : store_.allocate());
  }
  return lease;
}

bool KvCache::reserve(Lease& lease, int length) {
  const int missing = spec_.pages_for(length) - static_cast<int>(lease.tables.front().pages.size());
  if (missing * group_count() > pool().free_count()) return false;
  for (Lease::Table& table : lease.tables) {
    for (int i = 0; i < missing; ++i) table.pages.push_back(store_.allocate());
  }
  return true;
}

void KvCache::announce(Lease& lease, int slot, std::vector<OctavoPageUpdate>& updates) {
  const auto groups = static_cast<int>(lease.tables.size());
  const auto end = static_cast<int>(lease.tables.front().pages.size());
  for (int group = 0; group < groups; ++group) {
    const Lease::Table& table = lease.tables[group];
    for (int index = std::max(table.first, lease.announced); index < end; ++index) {
      updates.push_back({.slot = slot, .group = group, .index = index, .page = table.pages[index]});
    }
  }
  for (int piece = 0; !lease.is_state_announced && piece < std::ssize(lease.state); ++piece) {
    updates.push_back({.slot = slot, .group = groups, .index = piece, .page = lease.state[piece]});
  }
  lease.announced = end;
  lease.is_state_announced = true;
}

void KvCache::publish(Lease& lease, std::span<const Digest> hashes, int length) {
  const int end = std::min(length / spec_.page_size, static_cast<int>(hashes.size()));
  for (int& index = lease.published; index < end; ++index) {
    for (int group = 0; group < group_count(); ++group) {
      const Lease::Table& table = lease.tables[group];
      if (index >= table.first) store_.publish(table.pages[index], {hashes[index], group});
    }
  }
}

void KvCache::trim(Lease& lease, int position) {
  for (int group = 0; group < group_count(); ++group) {
    Lease::Table& table = lease.tables[group];
    while (table.first < first_needed(group, position)) store_.release(table.pages[table.first++]);
  }
}

// Last pages first, so that they are evicted first: a prefix is of no use without its start.
void KvCache::close(const Lease& lease) {
  for (const PageId page : lease.state) store_.release(page);
  for (auto index = static_cast<int>(lease.tables.front().pages.size()) - 1; index >= 0; --index) {
    for (const Lease::Table& table : lease.tables) {
      if (index >= table.first) store_.release(table.pages[index]);
    }
  }
}

bool KvCache::reserve_snapshot(const Digest& hash, int slot, std::vector<OctavoPageUpdate>& updates) {
  if (spec_.state_pages > pool().free_count() || has_snapshot(hash) || is_snapshot_coming(hash)) return false;
  for (int piece = 0; piece < spec_.state_pages; ++piece) {
    const PageId page = store_.allocate_for({hash, group_count() + piece});
    updates.push_back({.slot = slot, .group = group_count(), .index = spec_.state_pages + piece, .page = page});
  }
  return true;
}

void KvCache::reserve_backup(Lease& lease, int slot, std::vector<OctavoPageUpdate>& updates) {
  for (int piece = 0; piece < spec_.state_pages; ++piece) {
    const PageId page = lease.backup.emplace_back(store_.allocate());
    updates.push_back({.slot = slot, .group = group_count(), .index = spec_.state_pages + piece, .page = page});
  }
}

void KvCache::settle_backup(Lease& lease, bool restores) {
  if (restores) {
    std::swap(lease.state, lease.backup);
    lease.is_state_announced = false;
  }
  for (const PageId page : lease.backup) store_.release(page);
  lease.backup.clear();
}

}  // namespace octavo
