// Usage: NAME_fuzzer FILE...

#include <cstdio>
#include <span>

#include "base/file.h"
#include "fuzz/target.h"

int main(int argc, char** argv) try {
  for (const char* file : std::span(argv, argc).subspan(1)) {
    std::fprintf(stderr, "%s\n", file);
    octavo::fuzz::check(octavo::read_file(file));
  }
  return 0;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
