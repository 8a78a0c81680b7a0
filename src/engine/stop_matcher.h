#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace octavo {

// A request's stop strings, prepared for matching in constant time a byte each.
class StopStrings {
 public:
  // None may be empty, and they must outlive this.
  explicit StopStrings(std::span<const std::string> strings);

  size_t size() const { return strings_.size(); }
  const std::string& operator[](size_t index) const { return strings_[index]; }
  // How much of a string the text ends with, if it ended with `matched` bytes of it before `byte`.
  size_t advance(size_t index, size_t matched, char byte) const;

 private:
  std::span<const std::string> strings_;
  // For each start of each string, the length of the longest shorter start that it ends with.
  std::vector<std::vector<size_t>> borders_;
};

// Passes a stream of text on until a stop string is complete, holding back only what may yet turn
// out to be one. Of those that end at the same byte, the longest counts.
class StopMatcher {
 public:
  StopMatcher(const StopStrings& stops, bool include_match)
      : stops_(&stops), include_match_(include_match), matched_(stops.size()) {}

  // Appends what is safe to `out`, and returns the string that matched, if any. Nothing may be
  // pushed after a match. Unless `armed`, a string that ends in this text is passed over.
  const std::string* push(std::string_view text, bool armed, std::string& out);
  // Releases what was held back.
  void finish(std::string& out) { release(0, out); }

 private:
  void release(size_t keep, std::string& out);

  const StopStrings* stops_;
  bool include_match_;
  std::vector<size_t> matched_;
  std::string held_;
};

}  // namespace octavo
