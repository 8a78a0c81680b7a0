#include "support/scratch.h"

#include <cstdlib>
#include <fstream>

#include "base/error.h"

namespace octavo::test {

Scratch::Scratch() {
  std::string pattern = std::filesystem::temp_directory_path() / "octavo-test-XXXXXX";
  OCTAVO_CHECK(mkdtemp(pattern.data()) != nullptr);
  path_ = pattern;
}

Scratch::~Scratch() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path Scratch::write(std::string_view name, std::string_view bytes) const {
  std::filesystem::path file = path_ / name;
  std::filesystem::create_directories(file.parent_path());
  OCTAVO_CHECK((std::ofstream(file, std::ios::binary) << bytes).good());
  return file;
}

}  // namespace octavo::test
