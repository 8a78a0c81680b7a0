// Sets of CPUs or of NUMA nodes, written as Linux writes them: "0-3,8".

#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace octavo::cpu {

// Ascending, and each below kMostIds.
using IdList = std::vector<int>;

inline constexpr int kMostIds = 8192;

// Nothing unless `text` names at least one. It may have them in any order, and with spaces around them.
std::optional<IdList> parse_ids(std::string_view text);

// For people: the middle of a long list is left out.
std::string describe_ids(const IdList& ids);

}  // namespace octavo::cpu
