#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

#include "base/hash.h"

namespace octavo {

using PageId = int32_t;

struct PageKey {
  Digest prefix{};  // Of everything up to the page's last token.
  int group = 0;

  bool operator==(const PageKey&) const = default;
};

struct PageKeyHash {
  size_t operator()(const PageKey& key) const;
};

// Counts each page's users, and finds published pages by key. A page without users is free, but can
// still be found until it is allocated again: blank pages go first, then those unused the longest.
class PagePool {
 public:
  explicit PagePool(int pages);

  int size() const { return static_cast<int>(pages_.size()) - 1; }
  int free_count() const { return free_count_; }
  bool is_free(PageId page) const { return pages_[page].users == 0; }
  std::optional<PageId> find(const PageKey& key) const;
  const std::optional<PageKey>& key_of(PageId page) const { return pages_[page].key; }
  // The free pages, in the order in which they would be allocated.
  std::optional<PageId> first_free() const { return next_free(anchor()); }
  std::optional<PageId> next_free(PageId page) const;

  // There must be a free page.
  PageId allocate();
  void retain(PageId page);
  void release(PageId page);
  // Does nothing if another page has the key.
  void publish(PageId page, const PageKey& key);

  // Aborts unless the free list and the index agree with the pages.
  void check_integrity() const;

 private:
  struct Page {
    int users = 0;
    PageId previous = 0;  // With `next`, its place in the free list.
    PageId next = 0;
    std::optional<PageKey> key;
  };

  // The free list is a ring through one extra Page.
  PageId anchor() const { return size(); }
  void link_after(PageId previous, PageId page);
  void unlink(PageId page);

  std::vector<Page> pages_;
  int free_count_ = 0;
  std::unordered_map<PageKey, PageId, PageKeyHash> index_;
};

}  // namespace octavo
