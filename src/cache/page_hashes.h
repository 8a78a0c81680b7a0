#pragma once

#include <span>
#include <vector>

#include "base/hash.h"
#include "base/token.h"
#include "step/image.h"
#include "step/indivisible.h"

namespace octavo {

// For each full page of a growing sequence, a digest of every token and image that its contents depend on.
class PageHashes {
 public:
  // Sequences share pages only within one `scope`, which covers what else the contents depend on.
  explicit PageHashes(const Digest& scope) : scope_(scope) {}

  // `tokens` is the whole sequence, which begins with those of the last call.
  void extend(std::span<const TokenId> tokens, std::span<const Indivisible> indivisible,
              std::span<const ImageRun> images, int page_size);

  std::span<const Digest> digests() const { return digests_; }

 private:
  Digest scope_;
  std::vector<Digest> digests_;
};

}  // namespace octavo
