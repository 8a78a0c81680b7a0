#pragma once

#include <filesystem>
#include <stop_token>
#include <string>
#include <string_view>

#include "media/options.h"
#include "net/download.h"

namespace octavo::media {

// Gets the bytes behind a URL that a stranger may have chosen. Any thread may use it.
class Fetcher {
 public:
  // Throws InvalidArgument.
  explicit Fetcher(const MediaOptions& options);

  // Throws Error.
  std::string fetch(std::string_view url, const std::stop_token& stop) const;

 private:
  std::string read_local(std::string_view location) const;

  DownloadPolicy policy_;
  std::filesystem::path local_root_;  // Canonical, or empty if no file may be read.
};

}  // namespace octavo::media
