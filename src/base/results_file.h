#pragma once

#include <cerrno>
#include <fstream>
#include <string>
#include <system_error>

#include "base/error.h"

namespace octavo {

// Where a long job will leave its results; nowhere if the path is empty. A path that cannot be
// written throws InvalidArgument at once, rather than when the work is done.
class ResultsFile {
 public:
  explicit ResultsFile(std::string path, std::string flag = "output-json")
      : path_(std::move(path)), flag_(std::move(flag)) {
    write("", std::ios::app);
  }

  void write(const std::string& text, std::ios::openmode mode = std::ios::trunc) const {
    if (path_.empty() || (std::ofstream(path_, mode) << text << std::flush)) return;
    throw InvalidArgument(flag_, "cannot write {}: {}", path_, std::generic_category().message(errno));
  }

 private:
  std::string path_;
  std::string flag_;
};

}  // namespace octavo
