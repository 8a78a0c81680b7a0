#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "checkpoint/hub/settings.h"
#include "checkpoint/weight_files.h"
#include "net/http.h"

namespace octavo {

struct Listing {
  std::string commit;
  FileNames files;
};

struct RemoteFile {
  std::string name;
  std::string etag;  // The SHA-256 of a large file, or the Git hash of a small one. Safe as a file's name.
  uint64_t size = 0;
};

bool is_hex(std::string_view text, size_t digits);

// A model's repository on the Hub. Each call is one attempt; failures throw TransientError or LoadError.
class RemoteRepository {
 public:
  RemoteRepository(HubSettings settings, std::string id, std::string revision);

  Listing list(std::chrono::seconds timeout) const;
  RemoteFile inspect(const std::string& commit, const std::string& name) const;
  // The body begins at `offset` if the status is 206, and otherwise at 0.
  std::unique_ptr<HttpExchange> open(const std::string& commit, const std::string& name, uint64_t offset) const;

 private:
  std::unique_ptr<HttpExchange> request(const std::string& method, const std::string& path, const std::string& file,
                                        HttpExchange::Headers headers, std::chrono::seconds timeout) const;
  [[noreturn]] void refuse(const HttpExchange& response, const Url& url, bool from_hub, const std::string& file) const;
  std::string file_path(const std::string& commit, const std::string& name) const;

  HubSettings settings_;
  std::string id_, revision_;
};

// Runs `attempt` until it throws no TransientError, pausing ever longer. It gives up after a few
// failures in a row that leave `progress` no greater than it has been.
void with_retries(const std::function<void()>& attempt, const std::function<uint64_t()>& progress = {});

}  // namespace octavo
