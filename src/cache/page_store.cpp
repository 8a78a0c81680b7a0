#include "cache/page_store.h"

#include <algorithm>
#include <utility>

namespace octavo {

// Enough clean pages for a full step, but never so many that they push each other off the host.
PageStore::PageStore(const CacheSpec& spec)
    : device_(spec.pages),
      host_(spec.host_pages),
      pages_beside_step_(std::max(1, spec.pages_beside_step)),
      clean_pages_(std::min(spec.pages_for(spec.longest_span) * static_cast<int>(spec.groups.size()) +
                                2 * spec.state_pages + pages_beside_step_,
                            spec.host_pages / 4)) {}

bool PageStore::is_in_use(const PageKey& key) const {
  const std::optional<PageId> page = device_.find(key);
  return page && !device_.is_free(*page);
}

PageId PageStore::allocate() {
  save(device_.first_free().value(), OCTAVO_SAVE);
  ++allocated_;
  return device_.allocate();
}

std::vector<PageId> PageStore::acquire(std::span<const PageKey> keys) {
  // Everything is retained first, since making room for one page may evict another.
  std::vector<std::optional<PageId>> found;
  found.reserve(keys.size());
  for (const PageKey& key : keys) found.push_back(retain(key));

  std::vector<PageId> pages;
  pages.reserve(keys.size());
  for (const PageKey& key : keys) {
    if (const std::optional<PageId> page = found[pages.size()]) {
      pages.push_back(*page);
      continue;
    }
    const PageId page = pages.emplace_back(allocate());
    copies_.push_back({OCTAVO_LOAD, host_.find(key).value(), page});
    ++traffic_.loaded;
    device_.publish(page, key);
  }
  return pages;
}

PageId PageStore::clone(PageId page) {
  held_.push_back({page});
  const PageId copy = allocate();
  copies_.push_back({OCTAVO_CLONE, page, copy});
  return copy;
}

PageId PageStore::allocate_for(const PageKey& key) {
  coming_.insert(key);
  return held_.emplace_back(allocate(), key).page;
}

bool PageStore::prefetch(std::span<const PageKey> keys) {
  if (std::ranges::all_of(keys, [&](const PageKey& key) { return device_.find(key).has_value(); })) return false;
  std::vector<PageKey> missing;
  for (const PageKey& key : keys) {
    if (const std::optional<PageId> page = retain(key)) {
      held_.push_back({*page});
    } else if (!is_coming(key)) {
      missing.push_back(key);
    }
  }
  for (auto key = missing.begin(); key != missing.end() && prefetched_ < pages_beside_step_; ++key, ++prefetched_) {
    const PageId page = allocate_for(*key);
    copies_.push_back({OCTAVO_LOAD_BESIDE, host_.find(*key).value(), page});
    ++traffic_.loaded;
  }
  return true;
}

std::vector<OctavoCopy> PageStore::finish_step() {
  if (allocated_ > 0) save_ahead();
  // Last pages first, so that they are evicted first: a prefix is of no use without its start.
  for (; !held_.empty(); held_.pop_back()) {
    const auto& [page, key] = held_.back();
    if (key) device_.publish(page, *key);
    device_.release(page);
  }
  for (const PageId page : std::exchange(held_on_host_, {})) host_.release(page);
  coming_.clear();
  allocated_ = prefetched_ = 0;
  std::ranges::stable_sort(copies_, {}, &OctavoCopy::kind);
  return std::exchange(copies_, {});
}

// Returns the page if the device has it, and otherwise holds the host's.
std::optional<PageId> PageStore::retain(const PageKey& key) {
  const std::optional<PageId> page = device_.find(key);
  if (page) {
    device_.retain(*page);
  } else {
    host_.retain(held_on_host_.emplace_back(host_.find(key).value()));
  }
  return page;
}

void PageStore::save(PageId page, OctavoCopyKind kind) {
  const std::optional<PageKey>& key = device_.key_of(page);
  if (!key || host_.free_count() == 0 || host_.find(*key)) return;
  const PageId host_page = held_on_host_.emplace_back(host_.allocate());
  host_.publish(host_page, *key);
  copies_.push_back({kind, page, host_page});
  ++traffic_.saved;
}

// A step that evicts a page must wait for it to be saved, unless an earlier step has saved it. One
// that allocated many pages is long enough to hide as many copies.
void PageStore::save_ahead() {
  const uint64_t limit = traffic_.saved + std::max(pages_beside_step_, allocated_);
  std::optional<PageId> page = device_.first_free();
  for (int seen = 0; page && seen < clean_pages_ && traffic_.saved < limit; ++seen, page = device_.next_free(*page)) {
    save(*page, OCTAVO_SAVE_BESIDE);
  }
}

}  // namespace octavo
