// Which of a model's files hold its weights: one answer for a folder and for a Hub repository.

#pragma once

#include <array>
#include <filesystem>
#include <set>
#include <string>
#include <string_view>

namespace octavo {

using FileNames = std::set<std::string, std::less<>>;

// A LoRA adapter has this file, and the first of those that is there.
inline constexpr const char* kAdapterConfig = "adapter_config.json";
inline constexpr std::array kAdapterWeights{"adapter_model.safetensors", "adapter_model.bin"};

// The files to read, or the one index that lists them. Empty if there are no weights.
FileNames choose_weight_files(const FileNames& present);

inline bool is_shard_index(std::string_view name) { return name.ends_with(".index.json"); }

// The shards that an index names, relative to its folder. Throws LoadError.
FileNames read_shard_index(const std::filesystem::path& index);

// Whether `name` is a relative path with no empty, "." or ".." part and no control character.
bool stays_in_folder(std::string_view name);

}  // namespace octavo
