#include "base/file.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <system_error>

#include "base/error.h"

namespace octavo {
namespace {

[[noreturn]] void fail(const std::filesystem::path& path, int code) {
  throw LoadError("cannot read {}: {}", path.string(), std::generic_category().message(code));
}

File open_file(const std::filesystem::path& path) {
  File file(std::fopen(path.c_str(), "rbe"));
  if (!file) fail(path, errno);
  return file;
}

}  // namespace

std::string read_file(const std::filesystem::path& path) {
  const File file = open_file(path);
  std::string content;
  if (struct stat status{}; fstat(fileno(file.get()), &status) == 0 && S_ISREG(status.st_mode)) {
    content.reserve(status.st_size);
  }
  std::array<char, 1 << 16> buffer{};
  while (std::feof(file.get()) == 0) {
    content.append(buffer.data(), std::fread(buffer.data(), 1, buffer.size(), file.get()));
    if (std::ferror(file.get()) != 0) fail(path, errno);
  }
  return content;
}

std::string read_text_file(const std::filesystem::path& path) {
  const std::string raw = read_file(path);
  std::string text;
  for (size_t i = raw.starts_with("\xEF\xBB\xBF") ? 3 : 0; i < raw.size(); ++i) {
    if (raw[i] == '\r' && raw[i + 1] == '\n') continue;
    text += raw[i] == '\r' ? '\n' : raw[i];
  }
  return text;
}

MappedFile::MappedFile(const std::filesystem::path& path) {
  const File file = open_file(path);
  struct stat status{};
  if (fstat(fileno(file.get()), &status) != 0) fail(path, errno);
  if (S_ISDIR(status.st_mode)) fail(path, EISDIR);
  size_ = static_cast<size_t>(status.st_size);
  time_ = status.st_mtim.tv_sec * int64_t{1'000'000'000} + status.st_mtim.tv_nsec;
  if (size_ == 0) return;
  data_ = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, fileno(file.get()), 0);
  if (data_ == MAP_FAILED) fail(path, errno);
}

MappedFile::~MappedFile() {
  if (data_ != nullptr) munmap(data_, size_);
}

}  // namespace octavo
