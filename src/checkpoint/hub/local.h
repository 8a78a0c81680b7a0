// One model's part of the cache, in huggingface_hub's layout:
//   models--OWNER--NAME/blobs/ETAG             a file's bytes; ETAG.incomplete until verified
//   models--OWNER--NAME/snapshots/COMMIT/FILE  a relative link to a blob
//   models--OWNER--NAME/refs/REVISION          a commit's hash
//   .locks/models--OWNER--NAME/ETAG.lock       held with flock by whoever writes the blob
// Failures throw LoadError or std::filesystem::filesystem_error.

#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "base/progress_bar.h"
#include "checkpoint/hub/remote.h"

namespace octavo {

class LocalRepository {
 public:
  LocalRepository(const std::filesystem::path& cache, const std::string& id);

  std::optional<std::string> commit_of(const std::string& revision) const;
  void set_commit(const std::string& revision, const std::string& commit) const;
  std::filesystem::path snapshot(const std::string& commit) const { return root_ / "snapshots" / commit; }

  // How much of the file is here already.
  uint64_t bytes_held(const RemoteFile& file) const;
  void require_space(uint64_t bytes) const;
  // Downloads what the blob lacks, and links it into the snapshot. Threads and processes may race.
  void fetch(const RemoteRepository& remote, const std::string& commit, const RemoteFile& file,
             ProgressBar& progress) const;

 private:
  std::filesystem::path blob(const RemoteFile& file) const { return root_ / "blobs" / file.etag; }
  std::filesystem::path partial_blob(const RemoteFile& file) const { return blob(file) += ".incomplete"; }
  void download(const RemoteRepository& remote, const std::string& commit, const RemoteFile& file,
                ProgressBar& progress) const;

  std::filesystem::path root_, locks_;
};

}  // namespace octavo
