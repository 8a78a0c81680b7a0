#include <gtest/gtest.h>

#include <numeric>

#include "cache/kv_cache.h"
#include "cache/page_hashes.h"

namespace octavo {
namespace {

constexpr int kPageSize = 4;

std::vector<Digest> hash_pages(const std::vector<TokenId>& tokens, const std::vector<Indivisible>& spans = {},
                               const Digest& scope = {}) {
  PageHashes hashes(scope);
  hashes.extend(tokens, spans, {}, kPageSize);
  return {hashes.digests().begin(), hashes.digests().end()};
}

std::vector<TokenId> counting(int count, TokenId from = 0) {
  std::vector<TokenId> tokens(count);
  std::iota(tokens.begin(), tokens.end(), from);
  return tokens;
}

Lease compute(KvCache& cache, const std::vector<Digest>& hashes) {
  const int length = static_cast<int>(hashes.size()) * kPageSize;
  Lease lease = cache.open(hashes, 0);
  EXPECT_TRUE(cache.reserve(lease, length));
  cache.publish(lease, hashes, length);
  return lease;
}

int longest_prefix(const KvCache& cache, const std::vector<Digest>& hashes) {
  return cache.find_prefix(hashes, [](int) { return true; }).prefix;
}

TEST(PageHashes, CoverTheScopeAndEveryEarlierToken) {
  std::vector<TokenId> tokens = counting(14);
  const auto hashes = hash_pages(tokens);
  ASSERT_EQ(hashes.size(), 3);
  EXPECT_NE(hash_pages(tokens, {}, Digest{1})[0], hashes[0]);
  tokens[5] = 99;
  EXPECT_EQ(hash_pages(tokens)[0], hashes[0]);
  EXPECT_NE(hash_pages(tokens)[1], hashes[1]);
  EXPECT_NE(hash_pages(tokens)[2], hashes[2]);
}

TEST(PageHashes, ReachToTheEndOfAnIndivisibleSpan) {
  std::vector<TokenId> tokens = counting(16);
  const auto hashes = hash_pages(tokens, {{6, 11}});
  EXPECT_NE(hash_pages(tokens, {{7, 11}})[1], hashes[1]);
  tokens[11] = 99;
  EXPECT_EQ(hash_pages(tokens, {{6, 11}})[1], hashes[1]);
  tokens[10] = 99;
  EXPECT_EQ(hash_pages(tokens, {{6, 11}})[0], hashes[0]);
  EXPECT_NE(hash_pages(tokens, {{6, 11}})[1], hashes[1]);
}

TEST(KvCache, ReservesAllOrNothing) {
  KvCache cache({kPageSize, 5, {CacheGroup::full_attention(), CacheGroup::sliding_window(8)}, 0, 9});
  EXPECT_FALSE(cache.has_room({}, 0, 9));
  EXPECT_TRUE(cache.has_room({}, 0, 8));
  Lease lease = cache.open({}, 0);
  EXPECT_TRUE(cache.reserve(lease, 4));
  EXPECT_FALSE(cache.reserve(lease, 9));
  EXPECT_EQ(cache.pool().free_count(), 3);
  EXPECT_TRUE(cache.reserve(lease, 8));
}

TEST(KvCache, EvictsBlankPagesFirstAndThenTheEndOfTheOldestPrefix) {
  KvCache cache({kPageSize, 7, {CacheGroup::full_attention()}});
  const auto older = hash_pages(counting(12));
  const auto newer = hash_pages(counting(12, 100));
  cache.close(compute(cache, older));
  cache.close(compute(cache, newer));
  cache.close(compute(cache, hash_pages(counting(8, 200))));
  EXPECT_EQ(longest_prefix(cache, older), 8);
  EXPECT_EQ(longest_prefix(cache, newer), 12);
  cache.pool().check_integrity();
}

TEST(KvCache, SharesPagesUntilTheirLastUserIsDone) {
  KvCache cache({kPageSize, 3, {CacheGroup::full_attention()}});
  const auto hashes = hash_pages(counting(8));
  const Lease first = compute(cache, hashes);
  const Lease second = cache.open(hashes, 8);
  EXPECT_EQ(second.tables[0].pages, first.tables[0].pages);
  cache.close(first);
  EXPECT_EQ(cache.pool().free_count(), 1);
  cache.close(second);
  EXPECT_EQ(cache.pool().free_count(), 3);
}

TEST(KvCache, AWindowResumesAtALongPrefixThoughNotAtAShorterOne) {
  KvCache cache({kPageSize, 10, {CacheGroup::full_attention(), CacheGroup::sliding_window(5)}});
  const auto hashes = hash_pages(counting(20));
  Lease lease = compute(cache, hashes);
  cache.trim(lease, 20);
  EXPECT_EQ(cache.pool().free_count(), 4);
  EXPECT_EQ(longest_prefix(cache, hash_pages(counting(12))), 12);

  cache.close(compute(cache, hash_pages(counting(8, 100))));
  EXPECT_EQ(longest_prefix(cache, hashes), 20);
  EXPECT_EQ(longest_prefix(cache, hash_pages(counting(16))), 0);
}

}  // namespace
}  // namespace octavo
