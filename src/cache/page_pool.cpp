#include "cache/page_pool.h"

#include <cstring>

#include "base/error.h"

namespace octavo {

size_t PageKeyHash::operator()(const PageKey& key) const {
  size_t hash = 0;
  std::memcpy(&hash, key.prefix.data(), sizeof hash);
  return hash + key.group;
}

PagePool::PagePool(int pages) : pages_(pages + 1) {
  pages_[anchor()].previous = pages_[anchor()].next = anchor();
  for (PageId page = 0; page < pages; ++page) link_after(pages_[anchor()].previous, page);
}

std::optional<PageId> PagePool::find(const PageKey& key) const {
  const auto found = index_.find(key);
  return found == index_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<PageId> PagePool::next_free(PageId page) const {
  return pages_[page].next == anchor() ? std::nullopt : std::optional(pages_[page].next);
}

PageId PagePool::allocate() {
  OCTAVO_CHECK(free_count_ > 0);
  const PageId page = pages_[anchor()].next;
  if (std::optional<PageKey>& key = pages_[page].key) {
    index_.erase(*key);
    key.reset();
  }
  retain(page);
  return page;
}

void PagePool::retain(PageId page) {
  if (pages_[page].users++ == 0) unlink(page);
}

void PagePool::release(PageId page) {
  OCTAVO_CHECK(pages_[page].users > 0);
  if (--pages_[page].users == 0) link_after(pages_[page].key ? pages_[anchor()].previous : anchor(), page);
}

void PagePool::publish(PageId page, const PageKey& key) {
  OCTAVO_CHECK(pages_[page].users > 0 && !pages_[page].key);
  if (index_.try_emplace(key, page).second) pages_[page].key = key;
}

void PagePool::check_integrity() const {
  int listed = 0;
  for (PageId page = pages_[anchor()].next; page != anchor(); page = pages_[page].next) {
    ++listed;
    OCTAVO_CHECK(is_free(page) && listed <= free_count_);
  }
  int free = 0;
  size_t published = 0;
  for (PageId page = 0; page < size(); ++page) {
    free += is_free(page) ? 1 : 0;
    if (!pages_[page].key) continue;
    ++published;
    OCTAVO_CHECK(find(*pages_[page].key) == page);
  }
  OCTAVO_CHECK(listed == free_count_ && free == free_count_ && published == index_.size());
}

void PagePool::link_after(PageId previous, PageId page) {
  const PageId next = pages_[previous].next;
  pages_[page].previous = previous;
  pages_[page].next = next;
  pages_[previous].next = pages_[next].previous = page;
  ++free_count_;
}

void PagePool::unlink(PageId page) {
  pages_[pages_[page].previous].next = pages_[page].next;
  pages_[pages_[page].next].previous = pages_[page].previous;
  --free_count_;
}

}  // namespace octavo
