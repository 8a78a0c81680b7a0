#include "text/tokenizer/config.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "text/tokenizer/fields.h"

namespace octavo::tokenizer {
namespace {

// In the order in which transformers numbers those that the vocabulary lacks.
constexpr std::array<std::string_view, 7> kRoles = {"bos_token", "eos_token", "unk_token", "sep_token",
                                                    "pad_token", "cls_token", "mask_token"};

struct TokenizerClass {
  std::string_view name;
  std::array<std::string_view, 2> model_types;  // Prefixes of those that use it when none is named.
  std::array<std::string_view, kRoles.size()> default_tokens;
};

constexpr TokenizerClass kClasses[] = {
    {"GPT2Tokenizer", {"gpt2", "opt"}, {"<|endoftext|>", "<|endoftext|>", "<|endoftext|>"}},
    {"Qwen2Tokenizer", {"qwen2", "qwen3"}, {"", "<|endoftext|>", "<|endoftext|>", "", "<|endoftext|>"}},
    {"LlamaTokenizer", {}, {"<s>", "</s>", "<unk>"}},
    {"GemmaTokenizer", {"gemma"}, {"<bos>", "<eos>", "<unk>", "", "<pad>", "", "<mask>"}},
};

std::string class_name(const Json& settings, const std::filesystem::path& folder) {
  std::string name = string_field(settings, "tokenizer_class", "");
  if (name.ends_with("Fast")) name.resize(name.size() - 4);
  if (!name.empty()) return name;
  const std::string model_type = string_field(read_optional_object(folder / "config.json"), "model_type", "");
  for (const TokenizerClass& known : kClasses) {
    for (const std::string_view prefix : known.model_types) {
      if (!prefix.empty() && model_type.starts_with(prefix)) return std::string(known.name);
    }
  }
  return {};
}

void read_special_tokens(const Json& settings, Config& config) {
  const auto* known = std::ranges::find(kClasses, config.tokenizer_class, &TokenizerClass::name);
  for (size_t i = 0; i < kRoles.size(); ++i) {
    if (const Json* token = find_field(settings, kRoles[i])) {
      config.named_tokens.emplace_back(kRoles[i], read_added_token(*token, true));
    } else if (!settings.contains(kRoles[i]) && known != std::end(kClasses) && !known->default_tokens[i].empty()) {
      config.named_tokens.emplace_back(kRoles[i], read_added_token(known->default_tokens[i], true));
    }
  }
  const auto add_named = [&](const std::string& role, const Json& token) {
    const bool is_token = token.is_string() || token.contains("content");
    if (is_token && config.find(role) == nullptr) config.named_tokens.emplace_back(role, read_added_token(token, true));
  };
  for (const auto& [key, value] : settings.get_ref<const Json::object_t&>()) {
    if (key.ends_with("_token")) add_named(key, value);
    if (key != "extra_special_tokens" && key != "additional_special_tokens") continue;
    if (value.is_object()) {
      for (const auto& [role, token] : value.get_ref<const Json::object_t&>()) add_named(role, token);
    } else {
      for (const Json& token : list_field(settings, key)) {
        config.extra_special_tokens.push_back(read_added_token(token, true));
      }
    }
  }
}

TokenId parse_id(const std::string& text) {
  TokenId id = kNoToken;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, id).ptr != end || id < 0) throw Error("{:.80?} is not a token id", text);
  return id;
}

void read_added_tokens_json(const std::filesystem::path& path, Config& config) {
  const Json ids = read_optional_object(path);
  for (const auto& [content, id] : ids.get_ref<const Json::object_t&>()) {
    const auto is_this = [&text = content](const AddedToken& token) { return token.content == text; };
    const bool special =
        std::ranges::any_of(config.extra_special_tokens, is_this) ||
        std::ranges::any_of(config.named_tokens, [&](const auto& named) { return is_this(named.second); });
    config.added_tokens[parse_id(to_text(id))] = read_added_token(content, special);
  }
}

}  // namespace

const AddedToken* Config::find(std::string_view role) const {
  for (const auto& [name, token] : named_tokens) {
    if (name == role) return &token;
  }
  return nullptr;
}

AddedToken read_added_token(const Json& json, bool special) {
  if (json.is_string()) return {.content = json.get<std::string>(), .special = special, .normalized = !special};
  special = special || flag_field(json, "special");
  return {.content = string_field(json, "content"),
          .special = special,
          .normalized = flag_field(json, "normalized", !special),
          .single_word = flag_field(json, "single_word"),
          .lstrip = flag_field(json, "lstrip"),
          .rstrip = flag_field(json, "rstrip")};
}

Config read_config(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / "tokenizer_config.json";
  Json settings = read_optional_object(path);
  // The older files count only where this member, which replaced them, is absent.
  const bool is_old = find_field(settings, "added_tokens_decoder") == nullptr;
  if (is_old) {
    const Json special_tokens = read_optional_object(folder / "special_tokens_map.json");
    for (const auto& [role, token] : special_tokens.get_ref<const Json::object_t&>()) settings[role] = token;
  }
  Config config;
  reading(path, [&] {
    config.tokenizer_class = class_name(settings, folder);
    config.add_bos_token = flag_field(settings, "add_bos_token");
    config.add_eos_token = flag_field(settings, "add_eos_token");
    config.add_prefix_space = flag_field(settings, "add_prefix_space");
    config.split_special_tokens = flag_field(settings, "split_special_tokens");
    read_special_tokens(settings, config);
    if (is_old) return;
    const Json& added = field(settings, "added_tokens_decoder");
    if (!added.is_object()) throw Error("added_tokens_decoder must be an object, not {}", excerpt(added));
    for (const auto& [id, token] : added.get_ref<const Json::object_t&>()) {
      config.added_tokens[parse_id(id)] = read_added_token(token, false);
    }
  });
  const std::filesystem::path added_path = folder / "added_tokens.json";
  if (is_old) reading(added_path, [&] { read_added_tokens_json(added_path, config); });
  return config;
}

}  // namespace octavo::tokenizer
