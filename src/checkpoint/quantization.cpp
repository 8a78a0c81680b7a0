#include "checkpoint/quantization.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <utility>

#include "base/error.h"

namespace octavo {
namespace {

using Layout = Scheme::Layout;
using Inputs = Scheme::Inputs;

constexpr const char* kHead = "lm_head";

// Enumerations are written in either case.
std::string word(const Config& config, std::string_view key, const std::string& fallback) {
  auto text = config.get<std::string>(key, fallback);
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text;
}

void add_regex(const Config& config, std::string_view key, const std::string& source, ModuleNames& names) {
  try {
    names.add_regex(source);
  } catch (const Error& error) {
    config.refuse(key, error.what());
  }
}

void add_listed(const Config& config, std::string_view key, ModuleNames& names) {
  for (const std::string& name : config.get<std::vector<std::string>>(key, {})) {
    name.starts_with("re:") ? add_regex(config, key, name.substr(3), names) : names.add_parts(name);
  }
}

int read_group(const Config& config, std::string_view key, int fallback) {
  const int group = config.get(key, fallback);
  if (group < -1) config.refuse(key, "it must be positive, or -1 for whole rows");
  return std::max(group, 0);
}

void read_block(const Config& config, std::string_view key, Scheme& scheme) {
  const auto block = config.get<std::vector<int>>(key);
  if (block.size() != 2 || block[0] < 1 || block[1] < 1) config.refuse(key, "expected a count of rows and of columns");
  scheme.block_rows = block[0];
  scheme.group = block[1];
}

// The whole config has these fields, and so has each of its `dynamic` overrides.
Scheme read_gptq_fields(const Config& config, Scheme scheme) {
  const char* bits_key = config.has("wbits") ? "wbits" : "bits";
  scheme.bits = config.get(bits_key, scheme.bits);
  if (scheme.bits != 4 && scheme.bits != 8) config.refuse(bits_key, "GPTQ is supported with 4 and 8 bits");
  scheme.group = read_group(config, "group_size", scheme.group);
  scheme.symmetric = config.get("sym", scheme.symmetric);
  scheme.act_order = config.get("desc_act", scheme.act_order) && !config.get("static_groups", false);
  for (const char* key : {"rotation", "adapter", "activation"}) {
    if (config.has(key)) config.refuse(key, "GPTQ is supported only without one");
  }
  return scheme;
}

// Asymmetric inputs and other types have no kernel, and lose nothing by staying as they are.
Inputs read_inputs(const std::optional<Config>& inputs, bool is_float) {
  if (!inputs || inputs->get("num_bits", 8) != 8 || !inputs->get("symmetric", true) ||
      (word(*inputs, "type", "int") == "float") != is_float) {
    return Inputs::kNot;
  }
  const std::string strategy = word(*inputs, "strategy", "tensor");
  if (!inputs->get("dynamic", false)) return strategy == "tensor" ? Inputs::kFixed : Inputs::kNot;
  if (strategy == "group") return inputs->get("group_size", 0) >= 128 ? Inputs::kInGroups : Inputs::kNot;
  return Inputs::kByToken;
}

Layout read_compression(const Config& config) {
  const std::string format = word(config, "format", "");
  if (format == "pack-quantized") return Layout::kWords;
  if (format == "int-quantized" || format == "float-quantized" || format == "naive-quantized") return Layout::kBytes;
  config.refuse("format", "the supported ones are pack-quantized, int-quantized, float-quantized and naive-quantized");
}

Scheme read_config_group(const Config& group, const Config& weights, Layout layout) {
  const std::string type = word(weights, "type", "int");
  Scheme scheme = {.layout = layout, .is_float = type == "float", .bits = weights.get("num_bits", 8)};
  if (type != "int" && (!scheme.is_float || layout == Layout::kWords)) {
    weights.refuse("type", "integers are supported, and floats that are not packed");
  }
  if (scheme.bits != 8 && (scheme.bits != 4 || layout != Layout::kWords)) {
    weights.refuse("num_bits", "8 bits are supported, and 4 in the format pack-quantized");
  }
  scheme.symmetric = weights.get("symmetric", true);
  if (scheme.is_float && !scheme.symmetric) weights.refuse("symmetric", "FP8 is supported only without zero points");

  const int group_size = read_group(weights, "group_size", -1);
  const std::string strategy = word(weights, "strategy", group_size > 0 ? "group" : "channel");
  if (strategy == "group") {
    scheme.group = weights.size("group_size");
  } else if (strategy == "block") {
    read_block(weights, "block_structure", scheme);
  } else if (strategy != "tensor" && strategy != "channel") {
    weights.refuse("strategy", "the supported ones are tensor, channel, group and block");
  }
  scheme.act_order = weights.is("actorder", "true") || weights.is("actorder", R"("group")");
  if (scheme.bits == 8) scheme.inputs = read_inputs(group.child("input_activations"), scheme.is_float);
  return scheme;
}

void refuse_sparsity_and_transforms(const Config& config) {
  if (const auto sparsity = config.child("sparsity_config");
      sparsity && word(*sparsity, "format", "dense") != "dense") {
    sparsity->refuse("format", "compressed sparse weights are not supported");
  }
  if (config.has("moe_sparsity_config")) config.refuse("moe_sparsity_config", "sparse experts are not supported");
  if (const auto transforms = config.child("transform_config"); transforms && !transforms->keys().empty()) {
    config.refuse("transform_config", "transforms are not supported");
  }
}

std::optional<Config> find_section(const Config& model_config) {
  for (const char* key : {"quantization_config", "compression_config"}) {
    if (model_config.has(key)) return model_config.child(key);
  }
  const auto text = model_config.child("text_config");
  return text ? text->child("quantization_config") : std::nullopt;
}

}  // namespace

Quantization::Quantization(const Config& model_config) {
  const auto config = find_section(model_config);
  if (!config) return;
  method_ = word(*config, "quant_method", "");
  if (method_ == "gptq") {
    read_gptq(*config);
  } else if (method_ == "awq") {
    read_awq(*config);
  } else if (method_ == "fp8") {
    read_fp8(*config);
  } else if (method_ == "compressed-tensors") {
    read_compressed_tensors(*config);
  } else if (method_ != "mxfp4" || !model_config.is("model_type", R"("gpt_oss")")) {
    config->refuse("quant_method", "the supported ones are gptq, awq, fp8, compressed-tensors, and gpt-oss's mxfp4");
  }
}

const Scheme* Quantization::scheme_of(std::span<const std::string> spellings) const {
  for (const Rule& rule : rules_) {
    if (!rule.targets || rule.targets->contains(spellings)) return &rule.scheme;
  }
  return nullptr;
}

void Quantization::read_gptq(const Config& config) {
  const char* format_key = config.has("format") ? "format" : "checkpoint_format";
  const std::string format = word(config, format_key, "gptq");
  if (format != "gptq" && format != "gptq_v2") config.refuse(format_key, "the supported ones are gptq and gptq_v2");
  // Readers differ in which of the two they believe.
  if (word(config, "checkpoint_format", format) != format) config.refuse("checkpoint_format", "format contradicts it");
  if (word(config, "pack_dtype", "int32") != "int32") config.refuse("pack_dtype", "only int32 is supported");
  if (config.get("is_marlin_format", false)) config.refuse("is_marlin_format", "Marlin's layout is not supported");
  const Scheme usual =
      read_gptq_fields(config, {.layout = format == "gptq" ? Layout::kGptq : Layout::kGptqV2, .bits = 4, .group = 128});

  if (const auto overrides = config.child("dynamic")) {
    for (const std::string& key : overrides->keys()) {
      const bool is_left_out = key.starts_with("-:");
      ModuleNames targets;
      add_regex(*overrides, key, is_left_out || key.starts_with("+:") ? key.substr(2) : key,
                is_left_out ? left_out_ : targets);
      const auto fields = is_left_out ? std::nullopt : overrides->child(key);
      if (fields) rules_.push_back({std::move(targets), read_gptq_fields(*fields, usual)});
    }
  }
  rules_.push_back({std::nullopt, usual});
  if (!config.get("lm_head", false)) left_out_.add_parts(kHead);
  add_listed(config, "modules_to_not_convert", left_out_);
}

void Quantization::read_awq(const Config& config) {
  for (const char* key : {"version", "format", "checkpoint_format"}) {
    if (word(config, key, "gemm") != "gemm") config.refuse(key, "only AWQ's gemm layout is supported");
  }
  if (word(config, "backend", "") == "llm-awq") config.refuse("backend", "only AWQ's gemm layout is supported");
  const char* bits_key = config.has("w_bit") ? "w_bit" : "bits";
  if (config.get(bits_key, 4) != 4) config.refuse(bits_key, "AWQ is supported with 4 bits");
  const int group = read_group(config, config.has("q_group_size") ? "q_group_size" : "group_size", 128);
  rules_.push_back({std::nullopt, {.layout = Layout::kAwq, .bits = 4, .group = group, .symmetric = false}});
  left_out_.add_parts(kHead);
  add_listed(config, "modules_to_not_convert", left_out_);
}

void Quantization::read_fp8(const Config& config) {
  if (word(config, "fmt", "e4m3") != "e4m3") config.refuse("fmt", "only e4m3 is supported");
  for (const char* key : {"weight_scale_semantics", "format"}) {
    if (config.has(key)) config.refuse(key, "GPTQModel's own FP8 layout is not supported");
  }
  const std::string inputs = word(config, "activation_scheme", "dynamic");
  if (inputs != "dynamic" && inputs != "static") config.refuse("activation_scheme", "it must be dynamic or static");
  Scheme scheme = {.is_float = true, .inputs = inputs == "static" ? Inputs::kFixed : Inputs::kByToken};
  if (config.has("weight_block_size")) read_block(config, "weight_block_size", scheme);
  rules_.push_back({std::nullopt, scheme});
  left_out_.add_parts(kHead);
  for (const char* key : {"ignored_layers", "modules_to_not_convert"}) add_listed(config, key, left_out_);
}

void Quantization::read_compressed_tensors(const Config& config) {
  refuse_sparsity_and_transforms(config);
  add_listed(config, "ignore", left_out_);
  const auto groups = config.child("config_groups");
  if (!groups) return;
  std::optional<Scheme> for_all;
  std::map<std::string, Rule> by_pattern;
  for (const std::string& key : groups->keys()) {
    const auto group = groups->child(key);
    const auto weights = group ? group->child("weights") : std::nullopt;
    if (!weights) continue;
    const Scheme scheme = read_config_group(*group, *weights, read_compression(group->has("format") ? *group : config));
    const auto names = group->get<std::vector<std::string>>("targets");
    const auto has_target = [&](std::string_view name) { return std::ranges::find(names, name) != names.end(); };
    if (has_target("Embedding")) group->refuse("targets", "quantized embeddings are not supported");
    if (has_target("Linear")) for_all = scheme;
    ModuleNames targets;
    for (const std::string& name : names) {
      if (name.starts_with("re:")) {
        ModuleNames matching;
        add_regex(*group, "targets", name.substr(3), matching);
        by_pattern[name] = {std::move(matching), scheme};
      } else {
        targets.add_parts(name);
      }
    }
    rules_.push_back({std::move(targets), scheme});
  }
  // As in the library, a module's name counts first, then patterns in the order of their text, and then its class.
  for (auto& [pattern, rule] : by_pattern) rules_.push_back(std::move(rule));
  if (for_all) rules_.push_back({std::nullopt, *for_all});
}

}  // namespace octavo
