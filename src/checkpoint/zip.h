#pragma once

#include <map>
#include <optional>
#include <string_view>

#include "checkpoint/bytes.h"

namespace octavo {

// The directory of a zip or zip64 file, which must outlive it. Failures throw Error.
class ZipArchive {
 public:
  static bool recognises(Bytes file) { return as_text(file).starts_with("PK\3\4"); }

  explicit ZipArchive(Bytes file);

  // An entry's bytes, by its path below the archive's top folder. It must not be compressed.
  std::optional<Bytes> find(std::string_view name) const;

 private:
  struct Entry {
    uint16_t flags, method;
    uint64_t size, header_offset;
  };

  void read_entry(ByteReader& directory);

  Bytes file_;
  std::map<std::string_view, Entry> entries_;
};

}  // namespace octavo
