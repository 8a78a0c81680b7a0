#include "checkpoint/hub/local.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>

#include "base/descriptor.h"
#include "base/entropy.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/log.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

// Created if need be, with its folders.
class OutputFile {
 public:
  explicit OutputFile(fs::path path) : path_(std::move(path)) {
    fs::create_directories(path_.parent_path());
    descriptor_ = Descriptor(open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
    check(descriptor_.get() >= 0);
  }

  // Until the file is closed. Where the file system has no locks, hashes still guard the blobs.
  void lock() const {
    if (flock(descriptor_.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return;
    log_info("waiting for another download, which holds {}", path_.string());
    while (flock(descriptor_.get(), LOCK_EX) != 0 && errno == EINTR) continue;
  }

  uint64_t size() const { return lseek(descriptor_.get(), 0, SEEK_END); }
  void clear() const { check(ftruncate(descriptor_.get(), 0) == 0); }

  void append(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t count = write(descriptor_.get(), bytes.data(), bytes.size());
      check(count >= 0 || errno == EINTR);
      bytes.remove_prefix(std::max<ssize_t>(count, 0));
    }
  }

  void publish_as(const fs::path& path) const {
    check(fsync(descriptor_.get()) == 0);
    fs::rename(path_, path);
  }

 private:
  void check(bool succeeded) const {
    if (!succeeded) throw fs::filesystem_error("", path_, std::error_code(errno, std::generic_category()));
  }

  fs::path path_;
  Descriptor descriptor_;
};

std::optional<uint64_t> size_if_present(const fs::path& path) {
  std::error_code error;
  const uint64_t size = fs::file_size(path, error);
  return error ? std::nullopt : std::optional(size);
}

std::string git_hash(std::span<const std::byte> bytes) {
  const std::string header = format("blob {}", bytes.size());
  SHA_CTX context;
  SHA1_Init(&context);
  SHA1_Update(&context, header.c_str(), header.size() + 1);
  SHA1_Update(&context, bytes.data(), bytes.size());
  std::array<uint8_t, SHA_DIGEST_LENGTH> digest{};
  SHA1_Final(digest.data(), &context);
  return to_hex(digest);
}

// It reads the file back, and so also covers what an earlier run wrote.
bool is_intact(const fs::path& path, const RemoteFile& file) {
  const MappedFile mapped(path);
  if (mapped.bytes().size() != file.size) return false;
  if (is_hex(file.etag, 64)) return to_hex(sha256({mapped.bytes()})) == file.etag;
  return !is_hex(file.etag, 40) || git_hash(mapped.bytes()) == file.etag;  // A mirror may have tags of its own.
}

std::string folder_name(const std::string& id) {
  std::string name = "models--" + id;
  if (const size_t slash = name.find('/'); slash != std::string::npos) name.replace(slash, 1, "--");
  return name;
}

}  // namespace

LocalRepository::LocalRepository(const fs::path& cache, const std::string& id)
    : root_(cache / folder_name(id)), locks_(cache / ".locks" / folder_name(id)) {}

std::optional<std::string> LocalRepository::commit_of(const std::string& revision) const {
  if (is_hex(revision, 40)) return revision;
  const fs::path ref = root_ / "refs" / revision;
  if (!size_if_present(ref)) return std::nullopt;
  const std::string commit = read_file(ref).substr(0, 40);
  return is_hex(commit, 40) ? std::optional(commit) : std::nullopt;
}

void LocalRepository::set_commit(const std::string& revision, const std::string& commit) const {
  if (commit_of(revision) == commit) return;
  const fs::path ref = root_ / "refs" / revision;
  fs::create_directories(ref.parent_path());
  const OutputFile draft(root_ / format("{:016x}.ref", random_bits()));
  draft.append(commit);
  draft.publish_as(ref);
}

uint64_t LocalRepository::bytes_held(const RemoteFile& file) const {
  return std::min(file.size, size_if_present(blob(file)) == file.size
                                 ? file.size
                                 : size_if_present(partial_blob(file)).value_or(0));
}

void LocalRepository::require_space(uint64_t bytes) const {
  fs::create_directories(root_ / "snapshots");
  const fs::space_info space = fs::space(root_);
  // Some network file systems report no size at all.
  if (space.capacity > 0 && space.available < bytes) {
    throw LoadError("the download needs {}, but the disk of {} has {} free: make room, or set HF_HOME",
                    format_bytes(bytes), root_.string(), format_bytes(space.available));
  }
}

void LocalRepository::fetch(const RemoteRepository& remote, const std::string& commit, const RemoteFile& file,
                            ProgressBar& progress) const {
  const uint64_t held = bytes_held(file);
  const OutputFile lock(locks_ / (file.etag + ".lock"));
  lock.lock();
  progress.add(static_cast<int64_t>(bytes_held(file) - held));
  if (size_if_present(blob(file)) != file.size) download(remote, commit, file, progress);

  const fs::path link = snapshot(commit) / file.name;
  if (fs::exists(link)) return;
  fs::create_directories(link.parent_path());
  fs::remove(link);  // It may dangle.
  std::error_code no_links;
  fs::create_symlink(blob(file).lexically_relative(link.parent_path()), link, no_links);
  if (no_links) fs::rename(blob(file), link);
}

void LocalRepository::download(const RemoteRepository& remote, const std::string& commit, const RemoteFile& file,
                               ProgressBar& progress) const {
  const OutputFile partial(partial_blob(file));
  const auto start_over = [&] {
    progress.add(-static_cast<int64_t>(std::min(partial.size(), file.size)));
    partial.clear();
  };
  const auto receive_the_rest = [&] {
    if (partial.size() >= file.size) return;
    const auto response = remote.open(commit, file.name, partial.size());
    if (response->status() != 206) start_over();
    while (partial.size() < file.size) {
      const std::string_view part = response->read();
      if (part.empty()) throw TransientError("the download of {} ended early", file.name);
      partial.append(part);
      progress.add(std::ssize(part));
    }
  };
  // The first failure may be the fault of what an earlier run left.
  for (int pass = 0; pass < 2; ++pass) {
    with_retries(receive_the_rest, [&] { return partial.size(); });
    if (is_intact(partial_blob(file), file)) {
      partial.publish_as(blob(file));
      return;
    }
    start_over();
  }
  fs::remove(partial_blob(file));
  throw LoadError("{} arrived damaged twice: it does not have the size {} and the hash {}", file.name, file.size,
                  file.etag);
}

}  // namespace octavo
