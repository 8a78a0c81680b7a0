#include "cpu/id_list.h"

#include <algorithm>
#include <charconv>
#include <set>

namespace octavo::cpu {
namespace {

std::optional<int> parse_id(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  int id = -1;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), id).ptr;
  if (end != text.data() + text.size() || id < 0 || id >= kMostIds) return std::nullopt;
  return id;
}

}  // namespace

std::optional<IdList> parse_ids(std::string_view text) {
  std::set<int> ids;
  for (size_t start = 0, end = 0; start <= text.size(); start = end + 1) {
    end = std::min(text.find(',', start), text.size());
    const std::string_view range = text.substr(start, end - start);
    const size_t dash = range.find('-');
    const auto first = parse_id(range.substr(0, dash));
    const auto last = dash == std::string_view::npos ? first : parse_id(range.substr(dash + 1));
    if (!first || !last || *first > *last) return std::nullopt;
    for (int id = *first; id <= *last; ++id) ids.insert(id);
  }
  return IdList(ids.begin(), ids.end());
}

std::string describe_ids(const IdList& ids) {
  constexpr size_t kMostRanges = 4;
  std::vector<std::string> ranges;
  for (size_t first = 0, last = 0; first < ids.size(); first = ++last) {
    while (last + 1 < ids.size() && ids[last + 1] == ids[last] + 1) ++last;
    ranges.push_back(std::to_string(ids[first]) + (last > first ? "-" + std::to_string(ids[last]) : ""));
  }
  if (ranges.size() > kMostRanges) ranges = {ranges[0], ranges[1], "...", ranges.back()};
  std::string text;
  for (const std::string& range : ranges) text += (text.empty() ? "" : ",") + range;
  return text;
}

}  // namespace octavo::cpu
