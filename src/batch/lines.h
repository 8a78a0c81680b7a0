#pragma once

#include <cstdint>
#include <fstream>
#include <optional>
#include <string>

namespace octavo::batch {

struct Line {
  uint64_t number = 0;  // From 1, as an editor counts.
  uint64_t offset = 0;  // Of the text, in the file.
  std::string text;     // Without a byte order mark or white space around it, and not empty.
  bool is_ended = false;
};

// Reads a JSON Lines file without holding it. Lines end in LF, CRLF or CR, and blank ones are skipped.
class LineReader {
 public:
  // Throws LoadError.
  explicit LineReader(const std::string& path);

  std::optional<Line> next();

 private:
  Line read_line();

  std::filebuf file_;
  uint64_t lines_ = 0;
  uint64_t offset_ = 0;
};

}  // namespace octavo::batch
