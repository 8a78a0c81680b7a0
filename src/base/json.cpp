#include "base/json.h"

#include <unordered_map>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/file.h"
#include "base/utf8.h"

namespace octavo {
namespace {

// The library's own builder searches an ordered object for each key that it adds, and copies the
// object's values whenever it grows.
class DocumentBuilder {
 public:
  Json take() { return std::move(document_.front()); }

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  static bool binary(Json::binary_t& /*value*/) { return false; }

  bool start_object(size_t /*size*/) { return open(); }
  bool start_array(size_t /*size*/) { return open(); }
  bool key(std::string& name) {
    open_.back().keys.push_back(std::move(name));
    return true;
  }
  bool end_array() { return add(std::move(close().values)); }
  bool end_object() {
    Container members = close();
    Json::object_t object;
    object.reserve(members.keys.size());
    std::unordered_map<std::string_view, Json*> seen;
    for (size_t i = 0; i < members.keys.size(); ++i) {
      Json*& value = seen[members.keys[i]];
      if (value == nullptr) value = &object.emplace_back(members.keys[i], nullptr).second;
      *value = std::move(members.values[i]);
    }
    return add(std::move(object));
  }

  [[noreturn]] static bool parse_error(size_t offset, const std::string& /*token*/, const Json::exception& cause) {
    // Drops the library's error code, and its quotation of the input, which may be huge.
    std::string_view reason = cause.what();
    const size_t dash = reason.find(" - ");
    reason.remove_prefix(dash != std::string_view::npos ? dash + 3 : reason.find("] ") + 2);
    reason = reason.substr(0, std::min(reason.find("; last read"), reason.find(" parsing '")));
    throw Error("invalid JSON at byte {}: {}", offset, reason);
  }

 private:
  struct Container {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool open() {
    if (std::ssize(open_) == kMaxJsonDepth) throw Error("JSON is nested more than {} deep", kMaxJsonDepth);
    open_.emplace_back();
    return true;
  }

  Container close() {
    Container container = std::move(open_.back());
    open_.pop_back();
    return container;
  }

  bool add(Json value) {
    (open_.empty() ? document_ : open_.back().values).push_back(std::move(value));
    return true;
  }

  std::vector<Container> open_;
  Json::array_t document_;
};

std::string quote_non_finite(std::string_view text) {
  std::string result;
  size_t copied = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') in_string = !in_string;
    if (in_string) {
      if (text[i] == '\\') ++i;
      continue;
    }
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (i < copied || !text.substr(i).starts_with(word)) continue;
      result.append(text.substr(copied, i - copied)).append("\"").append(word).append("\"");
      copied = i + word.size();
    }
  }
  return result.append(text.substr(copied));
}

}  // namespace

Json parse_json(std::string_view text) {
  DocumentBuilder builder;
  Json::sax_parse(text, &builder);
  return builder.take();
}

Json parse_python_json(std::string_view text) { return parse_json(quote_non_finite(text)); }

Json read_json_file(const std::filesystem::path& path) {
  const std::string text = read_file(path);
  try {
    return parse_python_json(text);
  } catch (const Error& error) {
    throw LoadError("{}: {}", path.string(), error.what());
  }
}

std::string to_text(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

std::string excerpt(const Json& json) {
  constexpr size_t kLimit = 80;
  std::string text = to_text(json);
  if (text.size() <= kLimit) return text;
  size_t end = kLimit;
  while (is_continuation(text[end])) --end;
  return text.substr(0, end) + "...";
}

}  // namespace octavo
