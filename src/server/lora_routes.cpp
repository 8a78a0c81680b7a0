// POST /v1/load_lora_adapter and /v1/unload_lora_adapter

#include "server/routes.h"

namespace octavo::server {
namespace {

std::string read_label(const Field& field) {
  constexpr size_t kLongest = 4096;
  auto text = field.as<std::string>();
  if (text.empty() || text.size() > kLongest || text.find('\0') != std::string::npos) {
    field.refuse(format("it must have 1 to {} bytes, none of them zero", kLongest));
  }
  return text;
}

// Clients of vLLM's look for these words.
HttpResponse success(std::string_view name, std::string_view deed) {
  return {.body = format("Success: LoRA adapter '{}' {} successfully.", name, deed),
          .content_type = "text/plain; charset=utf-8"};
}

}  // namespace

HttpResponse load_lora_adapter(const Call& call) {
  const Field& body = call.body;
  const LoraModule module{read_label(body["lora_name"]), read_label(body["lora_path"])};
  if (body["is_3d_lora_weight"].value_or(false)) body["is_3d_lora_weight"].refuse("only false is supported");
  try {
    call.model.adapters().load(module, body["load_inplace"].value_or(false));
  } catch (const LoadError& error) {
    throw InvalidArgument("lora_path", "{}", error.what());
  }
  return success(module.name, "added");
}

HttpResponse unload_lora_adapter(const Call& call) {
  const std::string name = read_label(call.body["lora_name"]);
  if (!call.model.adapters().unload(name)) throw UnknownModel("lora_name", "no adapter is called {:.200}", name);
  return success(name, "removed");
}

}  // namespace octavo::server
