#include "checkpoint/model_config.h"

#include <utility>

#include "base/format.h"
#include "base/json.h"

namespace octavo {
namespace {

constexpr const char* kText = "text_config";
constexpr const char* kFull = "full_attention";

bool has(const Json& object, const char* key) { return object.contains(key) && !object[key].is_null(); }

bool is_by_layer_type(const Json& rope) { return rope.contains(kFull) || rope.contains("sliding_attention"); }

// RoPE has two spellings. This moves the file's settings to where `updates` will meet them, or else
// one would shadow the other, or a new scaling would take the old one's theta away with it.
void respell_rope(Json& object, const Json& updates) {
  for (const char* name : {"rope_parameters", "rope_scaling"}) {
    for (const char* key : {"rope_theta", "partial_rotary_factor"}) {
      if (!has(object, name)) continue;
      Json& rope = object[name].contains(kFull) ? object[name][kFull] : object[name];
      if (!rope.contains(key)) continue;
      Json value = std::move(rope[key]);
      rope.erase(key);
      object[key] = std::move(value);
    }
  }
  if (updates.contains("rope_parameters") && has(object, "rope_scaling")) {
    Json old = std::exchange(object["rope_scaling"], nullptr);
    object["rope_parameters"] = is_by_layer_type(updates["rope_parameters"]) ? Json{{kFull, old}} : old;
  } else if (updates.contains("rope_scaling") && has(object, "rope_parameters")) {
    Json& rope = object["rope_parameters"];
    Json old = std::exchange(is_by_layer_type(rope) ? rope[kFull] : rope, nullptr);
    if (!has(object, "rope_scaling")) object["rope_scaling"] = std::move(old);
  }
}

void override_fields(Json& object, const Json& updates, bool at_every_depth) {
  for (const char* key : {"rope_parameters", "rope_scaling", "rope_theta", "partial_rotary_factor"}) {
    if (!updates.contains(key)) continue;
    respell_rope(object, updates);
    break;
  }
  if (updates.contains("torch_dtype")) object.erase("dtype");
  for (const auto& [key, value] : updates.get_ref<const Json::object_t&>()) {
    Json& field = object[key];
    if (value.is_object() && field.is_object() && (at_every_depth || key == kText)) {
      override_fields(field, value, true);
    } else {
      field = value;
    }
  }
}

void reconcile(Json& outer, Json text) {
  if (!has(outer, "dtype") && !has(outer, "torch_dtype")) {
    outer["dtype"] = text.value(has(text, "dtype") ? "dtype" : "torch_dtype", Json());
  }
  if (!has(outer, "eos_token_id")) outer["eos_token_id"] = text.value("eos_token_id", Json());
  // Classes differ in which they read. Tying is safe, because a stored head wins over it.
  constexpr const char* kTied = "tie_word_embeddings";
  if (has(outer, kTied) && text.value(kTied, Json()) != true) text[kTied] = outer[kTied];
  outer[kText] = std::move(text);
}

// Before transformers knew them, the tools wrote their settings to a file of their own.
void adopt_quantization_file(Json& object, const std::filesystem::path& folder) {
  for (const auto& [name, method] :
       {std::pair("quantize_config.json", "gptq"), std::pair("quant_config.json", "awq")}) {
    std::error_code error;
    if (has(object, "quantization_config") || !std::filesystem::exists(folder / name, error)) continue;
    object["quantization_config"] = Config::load(folder / name).json();
    if (!has(object["quantization_config"], "quant_method")) object["quantization_config"]["quant_method"] = method;
  }
}

}  // namespace

Config load_model_config(const std::filesystem::path& file, const ConfigOverrides& overrides) {
  const Config general = Config::parse(overrides.hf_overrides, "--hf-overrides");
  const Config scaling = Config::parse(overrides.rope_scaling, "--rope-scaling");
  Json object = Config::load(file).json();
  adopt_quantization_file(object, file.parent_path());
  std::string origin = file.string();
  const auto apply = [&](std::string_view flag, Json& target, const Json& updates) {
    override_fields(target, updates, false);
    origin += format(" with {}", flag);
  };
  const auto is_multimodal = [&] { return has(object, kText) && object[kText].is_object(); };

  if (!general.json().empty()) apply("--hf-overrides", object, general.json());
  Json& language = is_multimodal() ? object[kText] : object;
  if (!scaling.json().empty()) apply("--rope-scaling", language, {{"rope_scaling", scaling.json()}});
  if (overrides.rope_theta) apply("--rope-theta", language, {{"rope_theta", *overrides.rope_theta}});
  if (is_multimodal()) reconcile(object, object[kText]);
  return Config::of(std::move(object), std::move(origin));
}

}  // namespace octavo
