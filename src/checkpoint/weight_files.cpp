#include "checkpoint/weight_files.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "checkpoint/bytes.h"

namespace octavo {

FileNames choose_weight_files(const FileNames& present) {
  for (const char* name :
       {"model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"}) {
    if (present.contains(name)) return {name};
  }
  // Some tools write shards without an index, or under names of their own.
  FileNames loose;
  for (const std::string& name : present) {
    if (name.ends_with(".safetensors") && !name.starts_with('.') && name.find('/') == std::string::npos) {
      loose.insert(name);
    }
  }
  return loose;
}

FileNames read_shard_index(const std::filesystem::path& index) {
  const Json document = read_json_file(index);
  const auto map = document.find("weight_map");
  if (map == document.end() || !map->is_object() || map->empty()) {
    throw LoadError("{}: expected a weight_map from tensors to files", index.string());
  }
  FileNames shards;
  for (const auto& [tensor, shard] : map->get_ref<const Json::object_t&>()) {
    if (!shard.is_string() || !stays_in_folder(shard.get_ref<const std::string&>())) {
      throw LoadError("{}: the shard of {} is {}, which is not a file inside the model's folder", index.string(),
                      printable(tensor), excerpt(shard));
    }
    shards.insert(shard.get<std::string>());
  }
  return shards;
}

bool stays_in_folder(std::string_view name) {
  const std::string enclosed = format("/{}/", name);
  const auto has = [&](std::string_view part) { return enclosed.find(part) != std::string::npos; };
  return !has("//") && !has("/./") && !has("/../") &&
         std::ranges::none_of(name, [](unsigned char c) { return c < ' '; });
}

}  // namespace octavo
