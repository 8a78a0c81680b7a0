#include "batch/lines.h"

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <system_error>

#include "base/error.h"

namespace octavo::batch {

LineReader::LineReader(const std::string& path) {
  std::error_code ignored;
  if (std::filesystem::exists(path, ignored) && !std::filesystem::is_regular_file(path, ignored)) {
    throw LoadError("{} is not a regular file, and a batch reads its files more than once", path);
  }
  if (file_.open(path, std::ios::in | std::ios::binary) == nullptr) {
    throw LoadError("cannot read {}: {}", path, std::generic_category().message(errno));
  }
  std::string start(2, ' ');
  file_.sgetn(start.data(), std::ssize(start));
  file_.pubseekpos(0);
  if (start == "\xFF\xFE" || start == "\xFE\xFF" || start.find('\0') != std::string::npos) {
    throw LoadError("{} is not UTF-8 text: convert it to that", path);
  }
}

std::optional<Line> LineReader::next() {
  while (file_.sgetc() != EOF) {
    Line line = read_line();
    std::string& text = line.text;
    const size_t margin =
        std::min(text.find_first_not_of(" \t", text.starts_with("\xEF\xBB\xBF") ? 3 : 0), text.size());
    line.offset += margin;
    text.erase(0, margin);
    text.erase(text.find_last_not_of(" \t") + 1);
    if (!text.empty()) return line;
  }
  return std::nullopt;
}

Line LineReader::read_line() {
  Line line{.number = ++lines_, .offset = offset_};
  int c = 0;
  while ((c = file_.sbumpc()) != EOF && c != '\n' && c != '\r') line.text += static_cast<char>(c);
  line.is_ended = c != EOF;
  offset_ += line.text.size() + 1;
  if (c == '\r' && file_.sgetc() == '\n') {
    file_.sbumpc();
    ++offset_;
  }
  return line;
}

}  // namespace octavo::batch
