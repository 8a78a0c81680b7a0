#include "server/field.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "base/json.h"
#include "net/url.h"
#include "server/api_error.h"

namespace octavo::server {
namespace {

// 16.0 counts, as it does for vLLM.
std::optional<int> to_int(const Json& json) {
  if (!json.is_number()) return std::nullopt;
  const auto number = json.get<double>();
  const bool fits = number >= std::numeric_limits<int>::min() && number <= std::numeric_limits<int>::max();
  return fits && number == std::trunc(number) ? std::optional(static_cast<int>(number)) : std::nullopt;
}

Json read_parameter(std::string text) {
  std::ranges::replace(text, '+', ' ');
  text = percent_decode(text);
  if (text == "True" || text == "False") return text == "True";  // As Python's clients spell them.
  try {
    return parse_json(text);
  } catch (const Error&) {
    return text;
  }
}

}  // namespace

Field Field::parse_query(std::string_view query) {
  std::map<std::string_view, Json> lists;
  for (size_t start = 0; start < query.size();) {
    const std::string_view pair = query.substr(start, query.find('&', start) - start);
    const size_t sign = std::min(pair.find('='), pair.size());
    lists[pair.substr(0, sign)].push_back(read_parameter(std::string(pair.substr(std::min(sign + 1, pair.size())))));
    start += pair.size() + 1;
  }
  Json::object_t object;
  for (const auto& [name, list] : lists) object.emplace_back(name, list.size() == 1 ? list.front() : list);
  return of(std::make_shared<const Json>(std::move(object)));
}

Field Field::parse(std::string_view body) {
  std::shared_ptr<const Json> json;
  try {
    json = std::make_shared<const Json>(parse_json(body));
  } catch (const Error& error) {
    throw SchemaError("", "{}", error.what());
  }
  if (!json->is_object()) throw SchemaError("", "the body must be a JSON object, not {}", excerpt(*json));
  return {std::move(json), ""};
}

bool Field::is_string() const { return json_ && json_->is_string(); }

bool Field::is_number() const { return json_ && json_->is_number(); }

bool Field::is_list() const { return json_ && json_->is_array(); }

bool Field::is_object() const { return json_ && json_->is_object(); }

bool Field::equals(std::string_view text) const { return json_ && *json_ == parse_json(text); }

std::string Field::spelling() const {
  return json_ ? json_->dump(-1, ' ', true, Json::error_handler_t::replace) : "null";
}

Field Field::operator[](std::string_view key) const {
  if (!json_) return child(nullptr, path_of(key));
  if (!json_->is_object()) refuse_type("an object");
  const auto found = json_->find(key);
  return child(found == json_->end() ? nullptr : &*found, path_of(key));
}

size_t Field::size() const {
  if (json_ && !is_list()) refuse_type("a list");
  return json_ ? json_->size() : 0;
}

Field Field::item(size_t index) const {
  return child(index < size() ? &(*json_)[index] : nullptr, format("{}[{}]", path_, index));
}

std::vector<Field> Field::items() const {
  std::vector<Field> items;
  items.reserve(size());
  for (size_t i = 0; i < size(); ++i) items.push_back(item(i));
  return items;
}

std::vector<std::pair<std::string_view, Field>> Field::members() const {
  std::vector<std::pair<std::string_view, Field>> members;
  if (!json_) return members;
  if (!json_->is_object()) refuse_type("an object");
  for (const auto& [key, value] : json_->get_ref<const Json::object_t&>()) {
    members.emplace_back(key, child(&value, path_of(key)));
  }
  return members;
}

template <>
bool Field::as() const {
  if (!json_ || !json_->is_boolean()) refuse_type("true or false");
  return json_->get<bool>();
}

template <>
int Field::as() const {
  const std::optional<int> number = json_ ? to_int(*json_) : std::nullopt;
  if (!number) refuse_type("a 32-bit integer");
  return *number;
}

template <>
uint64_t Field::as() const {
  if (json_ && json_->is_number_integer()) return json_->get<uint64_t>();
  // Larger ones may have been rounded.
  const double number = is_number() ? json_->get<double>() : NAN;
  if (number != std::trunc(number) || std::abs(number) >= 0x1p53) refuse_type("a 64-bit integer");
  return static_cast<uint64_t>(static_cast<int64_t>(number));
}

template <>
double Field::as() const {
  if (!is_number()) refuse_type("a number");
  return json_->get<double>();
}

template <>
std::string Field::as() const {
  if (!is_string()) refuse_type("a string");
  return json_->get<std::string>();
}

template <>
std::vector<TokenId> Field::as() const {
  if (!is_list()) refuse_type("a list of token ids");
  std::vector<TokenId> tokens;
  for (const Json& element : *json_) {
    const std::optional<int> token = to_int(element);
    if (!token) item(tokens.size()).refuse_type("a token id");
    tokens.push_back(*token);
  }
  return tokens;
}

std::vector<std::string> Field::strings() const {
  if (is_string()) return {as<std::string>()};
  std::vector<std::string> all;
  for (const Field& each : items()) all.push_back(each.as<std::string>());
  return all;
}

void Field::refuse_type(std::string_view expected) const {
  if (!json_) throw SchemaError(top_level_name(), "{} is required, and must be {}", path_, expected);
  throw SchemaError(top_level_name(), "{} must be {}, not {}", path_, expected, excerpt(*json_));
}

void Field::refuse(std::string_view reason) const {
  throw InvalidArgument(top_level_name(), "{} is {}, but {}", path_, json_ ? excerpt(*json_) : "absent", reason);
}

Field Field::child(const Json* json, std::string path) const {
  return {json == nullptr || json->is_null() ? nullptr : std::shared_ptr<const Json>(json_, json), std::move(path)};
}

std::string Field::path_of(std::string_view key) const {
  constexpr size_t kLongestKey = 40;  // In a message.
  return (path_.empty() ? "" : path_ + '.').append(key.substr(0, kLongestKey));
}

std::string Field::top_level_name() const { return path_.substr(0, path_.find_first_of(".[")); }

}  // namespace octavo::server
