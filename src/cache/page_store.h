#pragma once

#include <optional>
#include <span>
#include <unordered_set>
#include <vector>

#include "cache/page_pool.h"
#include "step/cache_spec.h"
#include "step/step.h"

namespace octavo {

// The device's pages with the host's behind them. A published page that the device needs for
// something else moves to the host, and comes back when it is wanted. The copies that this takes
// belong to the step in the making, until `finish_step`.
class PageStore {
 public:
  struct Traffic {
    uint64_t saved = 0;
    uint64_t loaded = 0;
  };

  explicit PageStore(const CacheSpec& spec);

  const PagePool& device() const { return device_; }
  const Traffic& traffic() const { return traffic_; }
  bool has(const PageKey& key) const { return device_.find(key) || host_.find(key); }
  bool is_in_use(const PageKey& key) const;
  // Whether `finish_step` will publish it.
  bool is_coming(const PageKey& key) const { return coming_.contains(key); }
  // Whether `finish_step` may free pages.
  bool holds_pages() const { return !held_.empty(); }

  // Each of these needs a free page for every page that it returns, or key that is not in use.
  PageId allocate();
  // The pages with these keys, which must all exist, for the caller to release.
  std::vector<PageId> acquire(std::span<const PageKey> keys);
  // Trades a page that was acquired for a copy of it, which has no key.
  PageId clone(PageId page);
  // A page that the step will fill, and that is published and free from the next step on.
  PageId allocate_for(const PageKey& key);
  // Brings some of them nearer, beside the step. False if all are on the device already.
  bool prefetch(std::span<const PageKey> keys);

  void release(PageId page) { device_.release(page); }
  void publish(PageId page, const PageKey& key) { device_.publish(page, key); }

  std::vector<OctavoCopy> finish_step();

 private:
  struct Held {
    PageId page;
    std::optional<PageKey> key;  // To publish it under.
  };

  std::optional<PageId> retain(const PageKey& key);
  void save(PageId page, OctavoCopyKind kind);
  void save_ahead();

  PagePool device_;
  PagePool host_;
  int pages_beside_step_;
  int clean_pages_;  // How many of the next pages to be allocated should be on the host already.
  Traffic traffic_;

  // The step in the making. What its copies name is held until its end, so they cannot clash.
  std::vector<OctavoCopy> copies_;
  std::vector<Held> held_;
  std::vector<PageId> held_on_host_;
  std::unordered_set<PageKey, PageKeyHash> coming_;
  int allocated_ = 0;
  int prefetched_ = 0;
};

}  // namespace octavo
