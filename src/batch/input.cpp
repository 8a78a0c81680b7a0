#include "batch/input.h"

#include <numeric>

#include "base/error.h"
#include "base/json.h"

namespace octavo::batch {
namespace {

std::span<const std::byte> bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

const Json& member(const Json& row, const char* key, const Json& example) {
  const auto found = row.find(key);
  if (found == row.end()) throw Error("{} is missing", key);
  if (found->type() != example.type()) {
    throw Error("{} must be a JSON {}, not {}", key, example.type_name(), excerpt(*found));
  }
  return *found;
}

std::string string_member(const Json& row, const char* key) { return member(row, key, "").get<std::string>(); }

}  // namespace

Input::Input(std::string path, std::string model) : path_(std::move(path)), model_(std::move(model)), reader_(path_) {
  LineReader survey(path_);
  while (const std::optional<Line> line = survey.next()) fingerprints_.push_back(fingerprint_of(*line));
}

std::optional<Row> Input::next() {
  if (next_ == size()) return std::nullopt;
  const std::optional<Line> line = reader_.next();
  if (!line || fingerprint_of(*line) != fingerprints_[next_]) throw LoadError("{} changed while the batch ran", path_);
  Row row{.origin = {next_++, line->number}};
  try {
    read_request(*line, row);
  } catch (const Error& error) {
    row.fault = error.what();
  }
  return row;
}

uint64_t Input::fingerprint_of(const Line& line) const {
  const Digest digest = sha256({bytes_of(model_), bytes_of("\n"), bytes_of(line.text)});
  return std::accumulate(digest.begin(), digest.begin() + sizeof(uint64_t), uint64_t{0},
                         [](uint64_t high, uint8_t low) { return high << 8 | low; });
}

void Input::read_request(const Line& line, Row& row) {
  const Json json = parse_json(line.text);
  if (!json.is_object()) throw Error("a row must be a JSON object, not {}", excerpt(json));
  const std::string& custom_id = row.origin.custom_id.emplace(string_member(json, "custom_id"));
  const auto [first, is_new] = lines_by_custom_id_.emplace(sha256({bytes_of(custom_id)}), line.number);
  if (!is_new) throw Error("custom_id {} is already that of line {}", excerpt(custom_id), first->second);
  if (json.contains("method") && string_member(json, "method") != "POST") {
    throw Error("method must be \"POST\", not {}", excerpt(json["method"]));
  }
  row.request = {"POST", string_member(json, "url"), to_text(member(json, "body", Json::object()))};
}

}  // namespace octavo::batch
