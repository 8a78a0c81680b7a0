#include "text/parsers/harmony.h"

#include <algorithm>
#include <utility>

namespace octavo::parsers {
namespace {

constexpr std::string_view kRecipient = "to=";

// What follows `key` in a header, up to the next marker and without white space around it.
std::string_view value_after(std::string_view header, std::string_view key) {
  const size_t place = header.find(key);
  if (place == std::string_view::npos) return {};
  std::string_view value = header.substr(place + key.size());
  value = value.substr(0, value.find("<|"));
  value.remove_prefix(std::min(value.find_first_not_of(kSpaces), value.size()));
  return value.substr(0, value.find_last_not_of(kSpaces) + 1);
}

std::string_view first_word(std::string_view text) { return text.substr(0, text.find_first_of(kSpaces)); }

}  // namespace

HarmonyReader::HarmonyReader(const Harmony& harmony, const Tools* tools, Scanner& in, SegmentWriter& out)
    : harmony_(harmony),
      tools_(tools),
      in_(in),
      out_(out),
      state_(harmony.starts_in_answer ? kText : kBetween),
      is_verbatim_(harmony.starts_in_answer && harmony.is_answer_verbatim) {}

bool HarmonyReader::step() {
  switch (state_) {
    case kBetween: return read_between();
    case kHeader: return read_header();
    case kBeforeArguments: return begin_arguments();
    case kArguments: return read_arguments();
    case kAfterArguments: return in_.skip_spaces() && enter(kText);
    case kText: return read_text();
  }
  return false;
}

// A header that was cut short says nothing.
void HarmonyReader::finish() {
  if (state_ == kText) write(in_.rest());
}

bool HarmonyReader::enter(State state) {
  in_.accept();
  state_ = state;
  return true;
}

bool HarmonyReader::at_body_ending() {
  return std::ranges::any_of(Harmony::kBodyEndings, [&](std::string_view ending) { return in_.at(ending); });
}

// Text without a header is content.
bool HarmonyReader::read_between() {
  if (!in_.skip_spaces()) return false;
  if (in_.take(Harmony::kEnd) || in_.take(Harmony::kCall) || in_.take(Harmony::kReturn)) return enter(kBetween);
  const auto is_next = [&](std::string_view marker) { return in_.at(marker); };
  if (std::ranges::any_of(Harmony::kMarkers, is_next) || in_.at(kRecipient)) return enter(kHeader);
  return !in_.starved() && begin_body("");
}

bool HarmonyReader::read_header() {
  if (in_.at(Harmony::kMessage)) {
    const std::string header(in_.held());
    in_.take(Harmony::kMessage);
    return begin_body(header);
  }
  if (in_.take(Harmony::kEnd)) return enter(kBetween);
  if (in_.starved()) return false;
  in_.next();
  return true;
}

bool HarmonyReader::begin_body(std::string_view header) {
  const std::string_view channel = first_word(value_after(header, Harmony::kChannel));
  function_ = function_named(header);
  is_reasoning_ = channel == "analysis" && function_.empty() && harmony_.splits_reasoning;
  is_verbatim_ = channel == "final" && harmony_.is_answer_verbatim;
  has_text_ = false;
  return enter(function_.empty() ? kText : kBeforeArguments);
}

// Other recipients are the tools that the model was trained with, which nothing here runs.
std::string HarmonyReader::function_named(std::string_view header) const {
  if (tools_ == nullptr) return "";
  std::string_view recipient = value_after(header, kRecipient);
  const bool is_marked = recipient.starts_with(Harmony::kFunctions);
  if (is_marked) recipient.remove_prefix(Harmony::kFunctions.size());
  // The body's type may follow the name.
  if (!tools_->has(std::string(recipient))) recipient = first_word(recipient);
  return is_marked || tools_->has(std::string(recipient)) ? std::string(recipient) : "";
}

bool HarmonyReader::begin_arguments() {
  if (!in_.skip_spaces()) return false;
  if (in_.at("{")) {
    out_.begin_call(function_);
    skimmer_ = {};
    return enter(kArguments);
  }
  if (at_body_ending()) {
    out_.whole_call(function_, "{}");
    return enter(kBetween);
  }
  return !in_.starved() && enter(kText);
}

bool HarmonyReader::read_arguments() {
  std::string json;
  const bool is_complete = skimmer_.read(in_, json);
  out_.arguments(json);
  in_.accept();
  if (is_complete) out_.end_call();
  return !in_.starved() && enter(kAfterArguments);
}

bool HarmonyReader::read_text() {
  if (!is_verbatim_ && at_body_ending()) return enter(kBetween);
  if (!in_.has_byte() || in_.starved()) return false;
  in_.next();
  write(in_.held());
  in_.accept();
  return true;
}

// Messages of one kind are set apart by a newline.
void HarmonyReader::write(std::string_view text) {
  if (text.empty()) return;
  const bool is_start = !std::exchange(has_text_, true);
  if (is_reasoning_) {
    out_.release_spaces();
    if (std::exchange(has_reasoning_, true) && is_start) out_.reasoning("\n");
    out_.reasoning(text);
  } else {
    if (out_.has_content() && is_start) out_.content("\n");
    out_.content(text);
  }
}

}  // namespace octavo::parsers
