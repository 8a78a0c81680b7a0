// Reading files. Failures throw LoadError with the path and the system's reason.

#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <span>
#include <string>

namespace octavo {

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

std::string read_file(const std::filesystem::path& path);

// As Python's text mode reads it, and without a byte order mark: every line ends in "\n".
std::string read_text_file(const std::filesystem::path& path);

// A whole file, mapped read-only.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  std::span<const std::byte> bytes() const { return {static_cast<const std::byte*>(data_), size_}; }
  // When it was last written before it was mapped, in nanoseconds.
  int64_t time() const { return time_; }

 private:
  void* data_ = nullptr;
  size_t size_ = 0;
  int64_t time_ = 0;
};

}  // namespace octavo
