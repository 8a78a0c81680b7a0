#include "engine/stop_matcher.h"

#include <algorithm>

namespace octavo {

StopStrings::StopStrings(std::span<const std::string> strings) : strings_(strings) {
  for (size_t index = 0; index < size(); ++index) {
    std::vector<size_t>& borders = borders_.emplace_back(strings[index].size() + 1);
    for (size_t length = 2; length < borders.size(); ++length) {
      borders[length] = advance(index, borders[length - 1], strings[index][length - 1]);
    }
  }
}

size_t StopStrings::advance(size_t index, size_t matched, char byte) const {
  const std::string& string = strings_[index];
  while (matched == string.size() || string[matched] != byte) {
    if (matched == 0) return 0;
    matched = borders_[index][matched];
  }
  return matched + 1;
}

const std::string* StopMatcher::push(std::string_view text, bool armed, std::string& out) {
  for (const char byte : text) {
    held_ += byte;
    const std::string* match = nullptr;
    for (size_t index = 0; index < matched_.size(); ++index) {
      const std::string& stop = (*stops_)[index];
      matched_[index] = stops_->advance(index, matched_[index], byte);
      if (armed && matched_[index] == stop.size() && (match == nullptr || stop.size() > match->size())) match = &stop;
    }
    if (match != nullptr) {
      release(include_match_ ? 0 : match->size(), out);
      held_.clear();
      return match;
    }
  }
  release(include_match_ || matched_.empty() ? 0 : std::ranges::max(matched_), out);
  return nullptr;
}

void StopMatcher::release(size_t keep, std::string& out) {
  const size_t count = held_.size() - keep;
  out.append(held_, 0, count);
  held_.erase(0, count);
}

}  // namespace octavo
