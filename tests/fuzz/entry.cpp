// What libFuzzer calls. Changing bytes nearly always spoils JSON, so an input that is JSON is mostly changed as a tree.

#include <array>
#include <cstdint>
#include <optional>
#include <random>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "fuzz/target.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t room);

namespace octavo::fuzz {
namespace {

constexpr std::string_view kOddValues = R"([null, true, false, 0, 1, -1, 2, 3, 7, 31, 64, 65536, 16777216, 2147483647,
  -2147483648, 4294967297, 9223372036854775807, 18446744073709551615, 0.5, -0.0, 1e-300, 1e300, "", " ", "\u0000",
  "auto", [], {}, [[]], [0], [""], [null], {"": null}])";

std::string_view text_of(const uint8_t* data, size_t size) { return {reinterpret_cast<const char*>(data), size}; }

std::optional<Json> parse(const uint8_t* data, size_t size) {
  if (size == 0 || data[0] != '{') return std::nullopt;
  try {
    return parse_json(text_of(data, size));
  } catch (const Error&) {
    return std::nullopt;
  }
}

// A walk from the root, so that a long list does not get all the attention.
Json& pick(Json& json, std::minstd_rand& random) {
  if (!json.is_structured() || json.empty() || random() % 6 == 0) return json;
  return pick(*std::next(json.begin(), random() % json.size()), random);
}

// Gives `target` a member or an item of `source`.
void graft(Json& target, const Json& source, std::minstd_rand& random) {
  if (target.is_object() && source.is_object() && !source.empty()) {
    const auto member = std::next(source.begin(), random() % source.size());
    target[member.key()] = member.value();
  } else if (target.is_array()) {
    target.push_back(source);
  } else {
    target = source;
  }
}

void change(Json& root, std::minstd_rand& random) {
  static const Json odd = parse_json(kOddValues);
  Json& node = pick(root, random);
  const unsigned way = random() % 4;
  if (way == 0 && &node != &root) {
    node = odd[random() % odd.size()];
  } else if (way == 1) {
    graft(node, Json(pick(root, random)), random);
  } else if (node.is_string()) {
    auto& text = node.get_ref<std::string&>();
    const size_t size = text.size();
    text.resize(size + 32);
    text.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(text.data()), size, text.size()));
  } else if (node.is_number()) {
    const double number = node.get<double>();
    node = std::array{number + 1, number - 1, number * 2, number / 2, -number}[random() % 5];
  } else if (node.is_structured() && !node.empty()) {
    node.erase(std::next(node.begin(), random() % node.size()));
  }
}

size_t store(const Json& json, uint8_t* data, size_t room) {
  return to_text(json).copy(reinterpret_cast<char*>(data), room);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  check(text_of(data, size));
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  std::minstd_rand random(seed);
  std::optional<Json> json = random() % 16 == 0 ? std::nullopt : parse(data, size);
  if (!json) return LLVMFuzzerMutate(data, size, room);
  change(*json, random);
  return store(*json, data, room);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t* first, size_t first_size, const uint8_t* second,
                                            size_t second_size, uint8_t* out, size_t room, unsigned seed) {
  std::minstd_rand random(seed);
  std::optional<Json> target = parse(first, first_size), source = parse(second, second_size);
  if (!target || !source) {
    std::string spliced(text_of(first, random() % (first_size + 1)));
    spliced += text_of(second, second_size).substr(random() % (second_size + 1));
    return spliced.copy(reinterpret_cast<char*>(out), room);
  }
  const bool at_root = random() % 2 == 0;
  graft(at_root ? *target : pick(*target, random), at_root ? *source : pick(*source, random), random);
  return store(*target, out, room);
}

}  // namespace octavo::fuzz
