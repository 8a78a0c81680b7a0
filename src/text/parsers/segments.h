#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace octavo::parsers {

// A stretch of a reply. Neighbours of one kind join, unless they are calls.
struct Segment {
  enum Kind : uint8_t {
    kReasoning,
    kContent,
    kCall,       // Begins the next call. The text is the function's name.
    kArguments,  // More of the last call's JSON object.
  };

  Kind kind;
  std::string text;

  bool operator==(const Segment&) const = default;
};

// Collects the segments of one reply. It drops the white space that only sets calls apart.
class SegmentWriter {
 public:
  // Unless `parallel_calls`, it drops the calls after the first.
  explicit SegmentWriter(bool parallel_calls) : parallel_calls_(parallel_calls) {}

  void reasoning(std::string_view text) { add(Segment::kReasoning, text); }
  // Holds back white space at the end, since a call may follow.
  void content(std::string_view text);
  void release_spaces();

  void begin_call(std::string_view name);
  void arguments(std::string_view json);
  void end_call();
  void whole_call(std::string_view name, std::string_view json);

  bool has_content() const { return has_content_; }
  // Whether nothing but white space has come since a call.
  bool follows_call() const { return follows_call_; }
  bool has_only_whole_calls() const { return begun_ > 0 && ended_ == begun_; }

  std::vector<Segment> take() { return std::exchange(segments_, {}); }

 private:
  void add(Segment::Kind kind, std::string_view text);

  bool parallel_calls_;
  std::vector<Segment> segments_;
  std::string spaces_;
  bool has_content_ = false;
  bool follows_call_ = false;
  bool drops_call_ = false;
  size_t begun_ = 0;
  size_t ended_ = 0;
};

}  // namespace octavo::parsers
