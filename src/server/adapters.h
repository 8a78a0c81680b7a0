#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "engine/engine.h"

namespace octavo::server {

struct LoraModule {
  std::string name;
  std::string path;    // A folder or a Hub id.
  std::string parent;  // For the list of models. May be empty.
};

// From the values of --lora-modules. Throws InvalidArgument.
std::vector<LoraModule> read_lora_modules(const std::vector<std::string>& values);

// The adapters that requests may name. A request holds on to its own, so none is harmed by a change here.
// Any thread may use it.
class Adapters {
 public:
  // No adapter may take one of the `model_names`.
  Adapters(const Engine& engine, std::vector<std::string> model_names)
      : engine_(engine), model_names_(std::move(model_names)) {}

  // May download. Only if it `replaces` may the name be in use. Throws InvalidArgument or LoadError.
  void load(const LoraModule& module, bool replaces);
  // Whether there was one.
  bool unload(std::string_view name);

  // Or null.
  std::shared_ptr<const Adapter> find(std::string_view name) const;
  // In the order of their loading.
  std::vector<LoraModule> list() const;

 private:
  struct Entry {
    LoraModule module;
    std::shared_ptr<const Adapter> adapter;
  };

  const Engine& engine_;
  const std::vector<std::string> model_names_;
  mutable std::mutex mutex_;
  std::vector<Entry> entries_;
};

}  // namespace octavo::server
