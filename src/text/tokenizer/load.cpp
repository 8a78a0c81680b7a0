// Builds a Pipeline from a model's folder.

#include <initializer_list>
#include <utility>

#include "base/file.h"
#include "text/tokenizer/config.h"
#include "text/tokenizer/fields.h"
#include "text/tokenizer/pipeline.h"
#include "text/tokenizer/tables.h"

namespace octavo::tokenizer {
namespace {

constexpr std::string_view kGpt2Words = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen2Words = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
                                         R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

[[noreturn]] void unsupported(std::string_view kind, std::string_view name) {
  throw Error("the {} {} is not supported", kind, excerpt(name));
}

// `names` are in the order of the enumerators.
template <typename Enum>
Enum parse_enum(std::string_view kind, std::string_view name, std::initializer_list<std::string_view> names) {
  const auto* found = std::ranges::find(names, name);
  if (found == names.end()) unsupported(kind, name);
  return static_cast<Enum>(found - names.begin());
}

// The steps of a stage, with those of each Sequence, which lists them under `key`, in its place.
std::vector<const Json*> steps_of(const Json* stage, std::string_view key) {
  if (stage == nullptr) return {};
  if (string_field(*stage, "type") != "Sequence") return {stage};
  std::vector<const Json*> steps;
  for (const Json& member : list_field(*stage, key)) {
    for (const Json* step : steps_of(&member, key)) steps.push_back(step);
  }
  return steps;
}

Pattern read_pattern(const Json& step) {
  const Json& pattern = field(step, "pattern");
  if (find_field(pattern, "Regex") != nullptr) return Pattern::regex(string_field(pattern, "Regex"));
  return Pattern::literal(string_field(pattern, "String"));
}

PrependScheme read_prepend_scheme(const Json& step) {
  if (!flag_field(step, "add_prefix_space", true)) return PrependScheme::kNever;
  return parse_enum<PrependScheme>("prepend_scheme", string_field(step, "prepend_scheme", "always"),
                                   {"always", "first", "never"});
}

Normalizer normal_form(NormalForm form) {
  return [form](std::string_view text) { return to_normal_form(text, form); };
}

Normalizer read_normalizer(const Json& step) {
  const std::string type = string_field(step, "type");
  if (type == "Prepend") {
    return [prefix = string_field(step, "prepend")](std::string_view text) {
      return text.empty() ? std::string() : prefix + std::string(text);
    };
  }
  if (type == "Replace") {
    return [pattern = read_pattern(step), content = string_field(step, "content")](std::string_view text) {
      return pattern.replace_all(text, content);
    };
  }
  return normal_form(parse_enum<NormalForm>("normalizer", type, {"NFC", "NFD", "NFKC", "NFKD"}));
}

void add_byte_level(bool add_prefix_space, bool use_regex, std::vector<PreTokenizer>& stages) {
  if (add_prefix_space) stages.push_back(mark_spaces(" ", PrependScheme::kAlways));
  if (use_regex) stages.push_back(split_on(Pattern::regex(kGpt2Words), SplitBehavior::kIsolated));
  stages.push_back(spell_bytes());
}

void read_pre_tokenizer(const Json& step, std::vector<PreTokenizer>& stages) {
  const std::string type = string_field(step, "type");
  if (type == "ByteLevel") {
    add_byte_level(flag_field(step, "add_prefix_space", true), flag_field(step, "use_regex", true), stages);
  } else if (type == "Split") {
    const auto behavior =
        parse_enum<SplitBehavior>("Split behavior", string_field(step, "behavior"),
                                  {"Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"});
    stages.push_back(split_on(read_pattern(step), behavior, flag_field(step, "invert")));
  } else if (type == "Digits") {
    const bool individual = flag_field(step, "individual_digits");
    stages.push_back(split_on(Pattern::numeral(), individual ? SplitBehavior::kIsolated : SplitBehavior::kContiguous));
  } else if (type == "Metaspace") {
    const std::string space = string_field(step, "replacement");
    stages.push_back(mark_spaces(space, read_prepend_scheme(step)));
    if (flag_field(step, "split", true)) {
      stages.push_back(split_on(Pattern::literal(space), SplitBehavior::kMergedWithNext));
    }
  } else {
    unsupported("pre-tokenizer", type);
  }
}

void read_post_processor(const Json& step, Pipeline& pipeline) {
  const std::string type = string_field(step, "type");
  if (type == "ByteLevel") return;  // It only adjusts offsets.
  if (type != "TemplateProcessing") unsupported("post-processor", type);
  std::vector<TokenId> before;
  int texts = 0;
  for (const Json& item : list_field(step, "single")) {
    if (find_field(item, "Sequence") != nullptr) {
      ++texts;
      continue;
    }
    const std::string name = string_field(field(item, "SpecialToken"), "id");
    for (const Json& id : list_field(field(field(step, "special_tokens"), name), "ids")) {
      if (!id.is_number_unsigned() || id.get<uint64_t>() >= static_cast<uint64_t>(pipeline.size)) {
        throw Error("the post-processor's id {} is not in the vocabulary", excerpt(id));
      }
      (texts == 0 ? before : pipeline.suffix).push_back(id.get<TokenId>());
    }
  }
  if (texts != 1) throw Error("the post-processor's template must hold the text once, not {} times", texts);
  pipeline.prefix.insert(pipeline.prefix.begin(), before.begin(), before.end());
}

// Accepts the orders in which the steps can be applied a token at a time.
Decoder read_decoder(const std::vector<const Json*>& steps) {
  if (steps.empty()) throw Error("a tokenizer without a decoder is not supported");
  Decoder decoder;
  bool fused = false;
  for (const Json* step : steps) {
    const std::string type = string_field(*step, "type");
    const bool sees_names = !fused && decoder.bytes == Decoder::Bytes::kNone;
    if (type == "Replace" && sees_names) {
      decoder.replacements.emplace_back(read_pattern(*step), string_field(*step, "content"));
    } else if (type == "Metaspace" && sees_names && decoder.replacements.empty()) {
      const Pattern space = Pattern::literal(string_field(*step, "replacement"));
      decoder.replacements.emplace_back(space, " ");
      if (read_prepend_scheme(*step) != PrependScheme::kNever) decoder.dropped_from_first_token = space;
    } else if (type == "ByteFallback" && sees_names) {
      decoder.bytes = Decoder::Bytes::kFallback;
    } else if (type == "ByteLevel" && sees_names) {
      decoder.bytes = Decoder::Bytes::kByteLevel;
      fused = true;
    } else if (type == "Fuse") {
      fused = true;
    } else if (type == "Strip" && fused && !decoder.strips_space && string_field(*step, "content") == " " &&
               field(*step, "start") == 1 && field(*step, "stop") == 0) {
      decoder.strips_space = true;
    } else {
      throw Error("the decoder {} is not supported in its place", excerpt(*step));
    }
  }
  return decoder;
}

BpeOptions read_model(const Json& model) {
  // The oldest files name no type, and only BPE has merges.
  const std::string type = string_field(model, "type", model.contains("merges") ? "BPE" : "without merges");
  if (type != "BPE") unsupported("tokenizer model", type);
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (const std::string text = string_field(model, affix, ""); !text.empty()) unsupported(affix, text);
  }
  if (const Json* dropout = find_field(model, "dropout"); dropout != nullptr && *dropout != 0) {
    unsupported("dropout", excerpt(*dropout));
  }
  BpeOptions options{.fuse_unknown = flag_field(model, "fuse_unk"),
                     .byte_fallback = flag_field(model, "byte_fallback"),
                     .ignore_merges = flag_field(model, "ignore_merges")};
  if (find_field(model, "unk_token") != nullptr) options.unknown_token = string_field(model, "unk_token");
  return options;
}

// As in `tokenizers`, a token that the vocabulary lacks takes the next id, whatever id it declares.
void add_tokens(std::vector<AddedToken> tokens, const Config& config, Pipeline& pipeline) {
  pipeline.size = pipeline.model.vocabulary().size();
  if (pipeline.size == 0) throw Error("the vocabulary is empty");
  std::unordered_map<std::string, TokenId> ids;
  const auto add = [&](AddedToken token, bool replace) {
    if (token.content.empty()) return;
    const auto [entry, is_new] = ids.emplace(token.content, pipeline.model.vocabulary().find(token.content));
    if (entry->second == kNoToken) entry->second = pipeline.size++;
    token.id = entry->second;
    if (is_new || replace) pipeline.added_tokens[entry->second] = std::move(token);
  };
  for (AddedToken& token : tokens) add(std::move(token), true);
  for (const auto& [id, token] : config.added_tokens) add(token, true);
  // Qwen2's class adds its special tokens afresh, which clears their options.
  const bool afresh = config.tokenizer_class == "Qwen2Tokenizer";
  const auto add_special = [&](const AddedToken& token) {
    add(afresh ? AddedToken{.content = token.content, .special = true} : token, afresh);
  };
  for (const auto& [role, token] : config.named_tokens) add_special(token);
  for (const AddedToken& token : config.extra_special_tokens) add_special(token);

  for (auto [id, token] : pipeline.added_tokens) {
    if (token.special && config.split_special_tokens) continue;
    if (token.normalized) token.content = pipeline.normalize(token.content);
    (token.normalized ? pipeline.normalized_tokens : pipeline.raw_tokens).add(token);
  }
  const auto id_of = [&](std::string_view role) -> std::optional<TokenId> {
    const AddedToken* token = config.find(role);
    if (token == nullptr || token->content.empty()) return std::nullopt;
    return ids.at(token->content);
  };
  pipeline.eos_token = id_of("eos_token");
  if (const auto bos = id_of("bos_token"); bos && config.add_bos_token) pipeline.prefix = {*bos};
  if (pipeline.eos_token && config.add_eos_token) pipeline.suffix = {*pipeline.eos_token};
}

Pipeline load_tokenizer_json(const std::filesystem::path& path, Config config) {
  std::string text = read_file(path);
  const Tables tables = scan_tokenizer_json(text);
  const Json json = parse_json(tables.rest);
  const BpeOptions options = read_model(field(json, "model"));
  Pipeline pipeline;
  pipeline.model = Bpe(Vocabulary(tables.vocabulary), tables.merges, options);
  for (const Json* step : steps_of(find_field(json, "normalizer"), "normalizers")) {
    pipeline.normalizers.push_back(read_normalizer(*step));
  }
  for (const Json* step : steps_of(find_field(json, "pre_tokenizer"), "pretokenizers")) {
    read_pre_tokenizer(*step, pipeline.pre_tokenizers);
  }
  std::vector<AddedToken> tokens;
  for (const Json& token : list_field(json, "added_tokens")) tokens.push_back(read_added_token(token, false));
  config.add_bos_token = config.add_eos_token = false;  // The post-processor alone decides.
  add_tokens(std::move(tokens), config, pipeline);
  for (const Json* step : steps_of(find_field(json, "post_processor"), "processors")) {
    read_post_processor(*step, pipeline);
  }
  pipeline.decoder = read_decoder(steps_of(find_field(json, "decoder"), "decoders"));
  return pipeline;
}

// These files hold no stages: the tokenizer's class implies them.
Pipeline load_vocab_and_merges(const std::filesystem::path& folder, const Config& config) {
  Pipeline pipeline;
  const bool is_qwen2 = config.tokenizer_class == "Qwen2Tokenizer";
  if (is_qwen2) {
    pipeline.normalizers.push_back(normal_form(NormalForm::kNfc));
    pipeline.pre_tokenizers.push_back(split_on(Pattern::regex(kQwen2Words), SplitBehavior::kIsolated));
  } else if (config.tokenizer_class != "GPT2Tokenizer") {
    throw Error("without tokenizer.json, tokenizer_class must be GPT2Tokenizer or Qwen2Tokenizer, not {:.80?}",
                config.tokenizer_class);
  }
  add_byte_level(config.add_prefix_space, !is_qwen2, pipeline.pre_tokenizers);
  pipeline.decoder.bytes = Decoder::Bytes::kByteLevel;

  std::string names = read_file(folder / "vocab.json");
  Vocabulary vocabulary = reading(folder / "vocab.json", [&] { return Vocabulary(scan_vocab_json(names)); });
  const std::string merges = read_text_file(folder / "merges.txt");
  pipeline.model =
      reading(folder / "merges.txt", [&] { return Bpe(std::move(vocabulary), scan_merges_txt(merges), {}); });
  add_tokens({}, config, pipeline);
  return pipeline;
}

}  // namespace

Pipeline load_pipeline(const std::filesystem::path& folder) {
  std::error_code ignored;
  if (const std::filesystem::path path = folder / "tokenizer.json"; exists(path, ignored)) {
    return reading(path, [&] { return load_tokenizer_json(path, read_config(folder)); });
  }
  if (exists(folder / "vocab.json", ignored)) {
    return reading(folder, [&] { return load_vocab_and_merges(folder, read_config(folder)); });
  }
  const bool has_model = exists(folder / "tokenizer.model", ignored);
  throw LoadError("{} has neither tokenizer.json nor vocab.json with merges.txt{}", folder.string(),
                  has_model ? "; SentencePiece's tokenizer.model is not supported" : "");
}

}  // namespace octavo::tokenizer
