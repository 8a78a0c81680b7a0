#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "engine/filters.h"

namespace octavo {

// Leads one choice through its filters: a mask before each draw, and then the token that was drawn.
// It costs nothing until its first mask.
class Guide {
 public:
  Guide(std::vector<FilterMaker> makers, int vocab_size) : makers_(std::move(makers)), vocab_size_(vocab_size) {}

  // The slow part, for any thread. A filter that fails leaves the mask empty.
  void prepare_mask() noexcept;
  const uint32_t* mask() const { return mask_.data(); }

  // False if the mask forbade the token, as when it was empty: the choice can go no further.
  bool accept(TokenId token);

 private:
  std::vector<FilterMaker> makers_;
  int vocab_size_;
  std::vector<std::unique_ptr<TokenFilter>> filters_;
  std::vector<uint32_t> mask_;
  std::optional<TokenId> accepted_;  // The filters hear of it with the next mask.
};

}  // namespace octavo
