// The paged cache's two operators, within the limits that their documents give for an Atlas A2.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>
#include <string_view>

#include "cann/stand_in.h"
#include "cann/vectors.h"

namespace octavo::ascend {
namespace {

constexpr int64_t kBlock = 128, kMaskSize = 2048;

int64_t blocks_for(int64_t length) { return (length + kBlock - 1) / kBlock; }

OCTAVO_WIDEST_VECTORS void attend(const float* query, const float* keys, const float* values, int64_t count,
                                  int64_t width, float scale, float* scores, float* out) {
  float peak = -INFINITY;
  for (int64_t key = 0; key < count; ++key) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < width; ++i) sum += query[i] * keys[key * width + i];
    peak = std::max(peak, scores[key] = sum * scale);
  }
  double total = 0;
  for (int64_t key = 0; key < count; ++key) total += scores[key] = std::exp(scores[key] - peak);
  for (int64_t key = 0; key < count; ++key) {
    const auto share = static_cast<float>(scores[key] / total);
#pragma omp simd
    for (int64_t i = 0; i < width; ++i) out[i] += share * values[key * width + i];
  }
}

struct PagedAttention {
  View queries, keys, values, mask, table, out;
  Shape query_ends, lengths;
  int64_t heads, kv_heads;
  float scale;

  void check_heads() const {
    require(queries.is_16_bits() && keys.dtype == queries.dtype && values.dtype == queries.dtype &&
                out.dtype == queries.dtype,
            "its tensors must all be FLOAT16 or all BF16");
    require(queries.rank() == 3 && queries.shape[1] == heads && out.shape == queries.shape, "the query must be TND");
    require(queries.shape[2] <= 256 && queries.shape[2] % 16 == 0, "a head's size is a multiple of 16, up to 256");
    require(heads <= 256 && kv_heads > 0 && heads % kv_heads == 0 && heads / kv_heads <= 64,
            "there are at most 256 heads, and at most 64 share each KV head equally");
    require(queries.dtype == ACL_BF16 || heads != kv_heads, "FLOAT16 cannot be paged unless heads share KV heads");
  }

  void check_cache() const {
    require(keys.rank() == 3 && keys.shape[1] == kBlock && keys.shape[2] == kv_heads * queries.shape[2] &&
                values.shape == keys.shape,
            "a cache must be blocks by 128 by KV heads times their size");
    require(keys.is_dense() && values.is_dense() && keys.shape[2] <= 65535, "a cache is dense, and at most 65535 wide");
    require(mask.dtype == ACL_INT8 && mask.shape == Shape{kMaskSize, kMaskSize} && mask.is_dense(),
            "the mask must be 2048 by 2048");
  }

  void check_lengths() const {
    require(!lengths.empty() && lengths.size() == query_ends.size() && lengths.size() <= 4096,
            "there are two lengths for each of at most 4096 sequences");
    require(table.dtype == ACL_INT32 && table.rank() == 2 && table.shape[0] == std::ssize(lengths) && table.is_dense(),
            "the block table has a row of INT32 for each sequence");
    int64_t blocks = 0, begin = 0;
    for (size_t index = 0; index < lengths.size(); begin = query_ends[index++]) {
      require(query_ends[index] >= begin, "the queries' lengths must be cumulative");
      require(query_ends[index] - begin <= lengths[index], "a sequence has more queries than keys");
      require(blocks_for(lengths[index]) <= table.shape[1], "the block table is too narrow");
      blocks += blocks_for(lengths[index]);
    }
    require(begin == queries.shape[0], "the queries' lengths must be cumulative");
    require(blocks <= keys.shape[0], "the sequences have more blocks between them than the cache");
  }

  // One KV head's rows of a sequence.
  std::vector<float> gather(const View& cache, size_t sequence, int64_t head) const {
    const int64_t width = queries.shape[2];
    std::vector<float> rows(lengths[sequence] * width);
    for (int64_t first = 0; first < lengths[sequence]; first += kBlock) {
      const int32_t block = table.elements<int32_t>()[sequence * table.shape[1] + first / kBlock];
      require(block >= 0 && block < cache.shape[0], "a block is out of range");
      View part = cache.at(0, block);
      part.shape = {std::min(kBlock, lengths[sequence] - first), width};
      part.offset += head * width;
      part.read(&rows[first * width]);
    }
    return rows;
  }

  void operator()() const {
    for (const int64_t row : {int64_t{0}, kMaskSize / 3, kMaskSize - 1}) {
      for (int64_t column = 0; column < kMaskSize; ++column) {
        require(mask.elements<int8_t>()[row * kMaskSize + column] == (column > row ? 1 : 0),
                "the mask must have 1 above its diagonal, and 0 elsewhere");
      }
    }
    const int64_t width = queries.shape[2], sharers = heads / kv_heads;
    const std::vector<float> q = queries.read();
    std::vector<float> result(q.size()), scores(std::ranges::max(lengths));
    for (size_t sequence = 0; sequence < lengths.size(); ++sequence) {
      for (int64_t kv_head = 0; kv_head < kv_heads; ++kv_head) {
        const std::vector<float> k = gather(keys, sequence, kv_head), v = gather(values, sequence, kv_head);
        for (int64_t row = sequence == 0 ? 0 : query_ends[sequence - 1]; row < query_ends[sequence]; ++row) {
          const int64_t seen = lengths[sequence] - (query_ends[sequence] - 1 - row);
          for (int64_t head = kv_head * sharers; head < (kv_head + 1) * sharers; ++head) {
            const int64_t at = (row * heads + head) * width;
            attend(&q[at], k.data(), v.data(), seen, width, scale, scores.data(), &result[at]);
          }
        }
      }
    }
    out.write(result.data());
  }
};

void require_unused(std::initializer_list<const void*> arguments) {
  require(std::ranges::count(arguments, nullptr) == std::ssize(arguments),
          "an argument is not for a plain paged cache");
}

}  // namespace

extern "C" {

aclnnStatus aclnnScatterPaKvCacheGetWorkspaceSize(const aclTensor* key, aclTensor* key_cache, const aclTensor* mapping,
                                                  const aclTensor* value, aclTensor* value_cache,
                                                  const aclTensor* compression, const aclTensor* compression_start,
                                                  const aclTensor* lengths, char* cache_mode, char* scatter_mode,
                                                  const aclIntArray* strides, const aclIntArray* offsets,
                                                  uint64_t* bytes, aclOpExecutor** executor) {
  return first_phase(__func__, bytes, executor, [&](Plan& plan) -> Work {
    require_unused({compression, compression_start, lengths, scatter_mode, strides, offsets});
    require(cache_mode == nullptr || std::string_view(cache_mode) == "Norm", "an ND cache has the mode Norm");
    const View slots = plan.tensor(mapping);
    require(slots.dtype == ACL_INT32 && slots.rank() == 1 && slots.is_dense(), "slots are a vector of INT32");
    const std::pair<View, View> both[] = {{plan.tensor(key), plan.tensor(key_cache)},
                                          {plan.tensor(value), plan.tensor(value_cache)}};
    for (const auto& [rows, cache] : both) {
      require(rows.is_16_bits() && cache.dtype == rows.dtype, "rows and cache must both be FLOAT16 or both BF16");
      require(rows.is_dense() && cache.is_dense(), "without the mode Nct, its tensors must be dense");
      require(cache.rank() == 4 && rows.shape == Shape{slots.count(), cache.shape[2], cache.shape[3]},
              "rows are tokens by heads by size, and a cache is blocks by tokens by heads by size");
    }
    return [=] {
      std::set<int32_t> taken;
      for (int64_t row = 0; row < slots.count(); ++row) {
        const int32_t slot = slots.elements<int32_t>()[row];
        require(taken.insert(slot).second, "a slot is named twice");
        for (const auto& [rows, cache] : both) {
          require(slot >= 0 && slot < cache.shape[0] * cache.shape[1], "a slot is out of range");
          const int64_t width = cache.shape[2] * cache.shape[3];
          std::memcpy(cache.base + 2 * (cache.offset + slot * width), rows.elements<uint16_t>() + row * width,
                      2 * width);
        }
      }
    };
  });
}

aclnnStatus aclnnFusedInferAttentionScoreV3GetWorkspaceSize(
    const aclTensor* query, const aclTensorList* key, const aclTensorList* value, const aclTensor* position_bias,
    const aclTensor* mask, const aclIntArray* query_ends, const aclIntArray* lengths, const aclTensor* q1,
    const aclTensor* q2, const aclTensor* q3, const aclTensor* q4, const aclTensor* q5, const aclTensor* q6,
    const aclTensor* q7, const aclTensor* table, const aclTensor* query_padding, const aclTensor* key_padding,
    const aclTensor* c1, const aclTensor* c2, const aclTensor* c3, const aclTensor* c4, const aclTensor* key_prefix,
    const aclTensor* value_prefix, const aclIntArray* prefix_length, const aclTensor* query_rope,
    const aclTensor* key_rope, const aclTensor* rope_scale, int64_t heads, double scale, int64_t /*keys_before*/,
    int64_t /*keys_after*/, char* layout, int64_t kv_heads, int64_t sparse_mode, int64_t precision, int64_t block_size,
    int64_t /*cache_mode*/, bool gives_sums, int64_t /*key_mode*/, int64_t /*value_mode*/, const aclTensor* out,
    const aclTensor* sums, uint64_t* bytes, aclOpExecutor** executor) {
  return first_phase(__func__, bytes, executor, [&](Plan& plan) -> Work {
    require_unused({position_bias, q1,          q2,       q3,         q4,  q5, q6,         q7,
                    query_padding, key_padding, c1,       c2,         c3,  c4, key_prefix, value_prefix,
                    prefix_length, query_rope,  key_rope, rope_scale, sums});
    require(layout != nullptr && std::string_view(layout) == "TND", "only the layout TND takes uneven sequences");
    require(block_size == kBlock, "with TND, a block has 128 tokens");
    require(sparse_mode == 3 && !gives_sums, "the stand-in has only sparse mode 3, and no log-sum-exp");
    require(precision == 0, "with TND, innerPrecise is 0");
    PagedAttention attention = {plan.tensor(query),
                                plan.only_of(key),
                                plan.only_of(value),
                                plan.tensor(mask),
                                plan.tensor(table),
                                plan.tensor(out),
                                Plan::integers(query_ends),
                                Plan::integers(lengths),
                                heads,
                                kv_heads,
                                static_cast<float>(scale)};
    attention.check_heads();
    attention.check_cache();
    attention.check_lengths();
    plan.workspace_bytes = std::stoull(setting("WORKSPACE", "16777216"));
    return attention;
  });
}

}  // extern "C"
}  // namespace octavo::ascend
