#include "checkpoint/zip.h"

namespace octavo {
namespace {

constexpr std::string_view kLocalHeader = "PK\3\4";
constexpr std::string_view kDirectoryEntry = "PK\1\2";
constexpr std::string_view kEnd = "PK\5\6";
constexpr std::string_view kEnd64 = "PK\6\6";
constexpr std::string_view kEnd64Locator = "PK\6\7";
constexpr size_t kEndBytes = 22;
constexpr size_t kLocatorBytes = 20;
constexpr size_t kMaxCommentBytes = 0xFFFF;
constexpr uint32_t kSeeZip64 = 0xFFFFFFFF;
constexpr uint16_t kZip64Field = 1;
constexpr uint16_t kEncrypted = 1;

void expect(ByteReader& reader, std::string_view signature) {
  const size_t offset = reader.position();
  if (as_text(reader.take(signature.size())) != signature)
    throw Error("the zip archive is damaged at offset {}", offset);
}

struct Directory {
  uint64_t entries, offset;
};

Directory find_directory(Bytes file) {
  const std::string_view text = as_text(file);
  const size_t tail = text.size() - std::min(text.size(), kEndBytes + kMaxCommentBytes);
  const size_t found = text.substr(tail).rfind(kEnd);
  if (found == std::string_view::npos) throw Error("the file is truncated: its zip directory is missing");
  const size_t end = tail + found;

  if (end < kLocatorBytes || !text.substr(end - kLocatorBytes).starts_with(kEnd64Locator)) {
    return {.entries = ByteReader(file, end + 10).read<uint16_t>(),
            .offset = ByteReader(file, end + 16).read<uint32_t>()};
  }
  ByteReader record(file, ByteReader(file, end - kLocatorBytes + 8).read<uint64_t>());
  expect(record, kEnd64);
  record.take(28);  // Its size, versions and disks.
  const auto entries = record.read<uint64_t>();
  record.take(8);  // The directory's size.
  return {.entries = entries, .offset = record.read<uint64_t>()};
}

Bytes zip64_field(ByteReader fields) {
  while (fields.rest().size() >= 4) {
    const auto id = fields.read<uint16_t>();
    const Bytes field = fields.take(fields.read<uint16_t>());
    if (id == kZip64Field) return field;
  }
  return {};
}

}  // namespace

ZipArchive::ZipArchive(Bytes file) : file_(file) {
  const Directory directory = find_directory(file);
  ByteReader reader(file, directory.offset);
  for (uint64_t i = 0; i < directory.entries; ++i) read_entry(reader);
}

void ZipArchive::read_entry(ByteReader& directory) {
  expect(directory, kDirectoryEntry);
  directory.take(4);  // Versions.
  Entry entry{.flags = directory.read<uint16_t>(), .method = directory.read<uint16_t>()};
  directory.take(8);  // The time and the checksum.
  entry.size = directory.read<uint32_t>();
  uint64_t unpacked_size = directory.read<uint32_t>();
  const auto name_bytes = directory.read<uint16_t>();
  const auto field_bytes = directory.read<uint16_t>();
  const auto comment_bytes = directory.read<uint16_t>();
  directory.take(8);  // The disk and attributes.
  entry.header_offset = directory.read<uint32_t>();
  const std::string_view path = as_text(directory.take(name_bytes));
  ByteReader wide(zip64_field(ByteReader(directory.take(field_bytes))));
  directory.take(comment_bytes);

  for (uint64_t* number : {&unpacked_size, &entry.size, &entry.header_offset}) {
    if (*number == kSeeZip64) *number = wide.read<uint64_t>();
  }
  if (!entries_.emplace(path.substr(path.find('/') + 1), entry).second) {
    throw Error("the zip archive has {} twice", printable(path));
  }
}

std::optional<Bytes> ZipArchive::find(std::string_view name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) return std::nullopt;
  const Entry& entry = found->second;
  if (entry.method != 0 || (entry.flags & kEncrypted) != 0) {
    throw Error("{} is compressed or encrypted, which torch.save never does: save the model again", printable(name));
  }
  ByteReader reader(file_, entry.header_offset);
  expect(reader, kLocalHeader);
  reader.take(22);  // What the directory has too.
  const auto name_bytes = reader.read<uint16_t>();
  reader.take(name_bytes + reader.read<uint16_t>());
  return reader.take(entry.size);
}

}  // namespace octavo
