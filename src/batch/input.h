#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/hash.h"
#include "batch/lines.h"
#include "server/http.h"

namespace octavo::batch {

// What an output row says of its input row.
struct Origin {
  size_t index = 0;  // Among the rows, which blank lines are not.
  uint64_t line = 0;
  std::optional<std::string> custom_id;
};

struct Row {
  Origin origin;
  server::HttpRequest request;
  std::string fault;  // Why there is no request, if there is none.
};

// The requests of a batch. Only hashes of them are held.
class Input {
 public:
  // Reads the file through once. Throws LoadError.
  Input(std::string path, std::string model);

  const std::string& path() const { return path_; }
  size_t size() const { return fingerprints_.size(); }
  // Of the row's text and the model.
  uint64_t fingerprint(size_t index) const { return fingerprints_[index]; }

  // Each row in turn. Throws LoadError if the file has changed.
  std::optional<Row> next();

 private:
  uint64_t fingerprint_of(const Line& line) const;
  void read_request(const Line& line, Row& row);

  std::string path_;
  std::string model_;
  LineReader reader_;
  std::vector<uint64_t> fingerprints_;
  size_t next_ = 0;
  std::map<Digest, uint64_t> lines_by_custom_id_;
};

}  // namespace octavo::batch
