#pragma once

#include <cstdint>
#include <cstdio>
#include <string>
#include <vector>

#include "base/file.h"
#include "batch/input.h"

namespace octavo::batch {

// The replies of a batch, and its only record of progress: a row's id holds the index and the
// fingerprint of the input row that it answers. The process may die at any moment. Throws Error.
class Output {
 public:
  // Takes up what earlier runs left. A file that holds anything else is refused, and left as it is.
  Output(std::string path, const Input& input);

  size_t rows() const { return rows_; }
  size_t failures() const { return failures_; }
  bool has(size_t index) const { return places_[index].size > 0; }

  void append(const Origin& origin, const server::HttpResponse& response);
  // Once every row is there, puts them on the disk in the input's order.
  void finish();

 private:
  struct Place {
    uint64_t offset = 0;
    uint64_t size = 0;
  };

  std::string id_of(size_t index) const;
  std::optional<size_t> index_of(std::string_view text) const;
  void take_up(const Line& line);
  void record(size_t index, Place place, bool failed);
  void write(std::string_view text);
  void copy_in_order(std::FILE* copy) const;
  void require(bool succeeded) const;

  std::string path_;
  const Input& input_;
  File file_;
  std::vector<Place> places_;
  size_t rows_ = 0;
  size_t failures_ = 0;
};

}  // namespace octavo::batch
