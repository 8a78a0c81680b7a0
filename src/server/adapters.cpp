#include "server/adapters.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "server/field.h"

namespace octavo::server {
namespace {

constexpr const char* kFlag = "lora-modules";

LoraModule read_json_module(const std::string& value) {
  const Field object = Field::parse(value);
  for (const auto& [key, field] : object.members()) {
    if (key == "name" || key == "path" || key == "base_model_name" || field.equals("false")) continue;
    field.refuse("only name, path and base_model_name are supported");
  }
  return {object["name"].as<std::string>(), object["path"].as<std::string>(),
          object["base_model_name"].value_or<std::string>("")};
}

LoraModule read_module(const std::string& value) {
  if (value.starts_with('{')) {
    try {
      return read_json_module(value);
    } catch (const InvalidArgument& error) {
      throw InvalidArgument(kFlag, "--{}: {}", kFlag, error.what());
    }
  }
  const size_t equals = value.find('=');
  return {value.substr(0, equals), equals == std::string::npos ? "" : value.substr(equals + 1)};
}

auto named(std::string_view name) {
  return [name](const auto& entry) { return entry.module.name == name; };
}

}  // namespace

std::vector<LoraModule> read_lora_modules(const std::vector<std::string>& values) {
  std::vector<LoraModule> modules;
  for (const std::string& value : values) {
    LoraModule module = read_module(value);
    if (module.name.empty() || module.path.empty()) {
      throw InvalidArgument(kFlag, "--{} takes NAME=PATH, or JSON with a name and a path, not '{}'", kFlag, value);
    }
    if (std::ranges::count(modules, module.name, &LoraModule::name) > 0) {
      throw InvalidArgument(kFlag, "--{} has the name {} twice", kFlag, module.name);
    }
    modules.push_back(std::move(module));
  }
  return modules;
}

void Adapters::load(const LoraModule& module, bool replaces) {
  const auto refuse_if = [&](bool is_taken) {
    if (!is_taken || replaces) return;
    throw InvalidArgument("lora_name", "the adapter {} is loaded already: load_inplace replaces it", module.name);
  };
  if (std::ranges::count(model_names_, module.name) > 0) {
    throw InvalidArgument("lora_name", "an adapter cannot be called {}, as the model is", module.name);
  }
  refuse_if(find(module.name) != nullptr);
  Entry entry{module, engine_.read_adapter(module.name, module.path)};

  const std::scoped_lock lock(mutex_);
  const auto old = std::ranges::find_if(entries_, named(module.name));
  refuse_if(old != entries_.end());  // Another may have been quicker.
  (old == entries_.end() ? entries_.emplace_back() : *old) = std::move(entry);
  log_info("Loaded the adapter {} from {}", module.name, module.path);
}

bool Adapters::unload(std::string_view name) {
  const std::scoped_lock lock(mutex_);
  return std::erase_if(entries_, named(name)) > 0;
}

std::shared_ptr<const Adapter> Adapters::find(std::string_view name) const {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(entries_, named(name));
  return found == entries_.end() ? nullptr : found->adapter;
}

std::vector<LoraModule> Adapters::list() const {
  const std::scoped_lock lock(mutex_);
  std::vector<LoraModule> modules(entries_.size());
  std::ranges::transform(entries_, modules.begin(), &Entry::module);
  return modules;
}

}  // namespace octavo::server
