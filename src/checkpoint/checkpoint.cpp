#include "checkpoint/checkpoint.h"

#include "base/error.h"
#include "checkpoint/bytes.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/torch_file.h"
#include "checkpoint/weight_files.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

FileNames list_folder(const fs::path& folder) {
  FileNames names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    names.insert(entry->path().filename().string());
  }
  if (error) throw LoadError("cannot read {}: {}", folder.string(), error.message());
  return names;
}

FileNames weight_files_in(const fs::path& folder) {
  FileNames names = choose_weight_files(list_folder(folder));
  if (names.empty()) throw LoadError("{} has no weights: no *.safetensors and no pytorch_model.bin", folder.string());
  return is_shard_index(*names.begin()) ? read_shard_index(folder / *names.begin()) : names;
}

TensorMap read_tensors(const fs::path& path, Bytes file) {
  try {
    if (as_text(file).starts_with("version https://git-lfs")) {
      throw Error("this is a Git LFS pointer, not the weights: run `git lfs pull` in its folder");
    }
    return path.extension() == ".safetensors" ? read_safetensors(file) : read_torch_file(file);
  } catch (const Error& error) {
    throw LoadError("{}: {}", path.string(), error.what());
  }
}

}  // namespace

Checkpoint::Checkpoint(const fs::path& folder) {
  for (const std::string& name : weight_files_in(folder)) add_file(folder / name);
}

Checkpoint Checkpoint::of_file(const fs::path& path) {
  Checkpoint checkpoint;
  checkpoint.add_file(path);
  return checkpoint;
}

std::string Checkpoint::stamp() const {
  std::string text;
  for (const auto& file : files_) text += format("{} {} ", file->bytes().size(), file->time());
  return text;
}

void Checkpoint::add_file(const fs::path& path) {
  files_.push_back(std::make_unique<MappedFile>(path));
  TensorMap shard = read_tensors(path, files_.back()->bytes());
  tensors_.merge(shard);  // Leaves behind what is there already.
  if (!shard.empty()) {
    throw LoadError("{}: tensor {} is also in another shard", path.string(), printable(shard.begin()->first));
  }
}

}  // namespace octavo
