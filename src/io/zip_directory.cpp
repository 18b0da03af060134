// Reads the records of PKWARE's APPNOTE that locate stored entries. No common library serves: libzip hides the data
// offsets, and Debian 12's minizip misreads those above 4 GiB.

#include "io/zip_directory.hpp"

#include <array>
#include <cstring>

#include "io/json_reader.hpp"
#include "util/fail.hpp"

namespace gpt2 {
namespace {

/// A part of the archive, with bounds-checked access.
struct ZipBytes {
  std::string_view bytes;
  const std::string* source;

  void require(bool condition) const {
    if (!condition) fail("{} has a corrupt zip directory; download it again", *source);
  }
  [[nodiscard]] ZipBytes slice(std::uint64_t offset, std::uint64_t size) const {
    require(offset <= bytes.size() && size <= bytes.size() - offset);
    return {bytes.substr(offset, size), source};
  }
  /// Returns the bytes from `offset` on, which must start with `signature`.
  [[nodiscard]] ZipBytes seek(std::uint64_t offset, std::string_view signature = {}) const {
    require(slice(offset, signature.size()).bytes == signature);
    return {bytes.substr(offset), source};
  }
  [[nodiscard]] std::uint64_t read_integer(std::size_t offset, std::size_t size) const {
    std::uint64_t value = 0;
    std::memcpy(&value, slice(offset, size).bytes.data(), size);
    return value;
  }
};

/// Returns the offset of the central directory and its number of entries.
std::pair<std::uint64_t, std::uint64_t> find_central_directory(const ZipBytes& archive) {
  constexpr std::size_t kEndRecordBytes = 22;
  constexpr std::size_t kLocatorBytes = 20;
  const std::size_t size = archive.bytes.size();
  const std::size_t search_start =
      size - std::min<std::size_t>(size, kEndRecordBytes + UINT16_MAX);  // A comment may follow.
  const std::size_t match = archive.bytes.substr(search_start).rfind("PK\x05\x06");
  if (match == std::string_view::npos || size - search_start - match < kEndRecordBytes)
    fail("{} is truncated or corrupt: it has no zip directory; download it again", *archive.source);
  const std::size_t end = search_start + match;
  if (end < kLocatorBytes || !archive.bytes.substr(end - kLocatorBytes).starts_with("PK\x06\x07"))
    return {archive.read_integer(end + 16, 4), archive.read_integer(end + 10, 2)};
  const ZipBytes zip64_end = archive.seek(archive.read_integer(end - kLocatorBytes + 8, 8), "PK\x06\x06");
  return {zip64_end.read_integer(48, 8), zip64_end.read_integer(32, 8)};
}

/// Returns an entry's data. `header` is its record in the central directory.
std::string_view locate_entry(const ZipBytes& archive, const ZipBytes& header, ZipBytes extra_fields) {
  // The size, the compressed size and the local header's offset. Each one that overflows is in the Zip64 field.
  std::array values = {header.read_integer(24, 4), header.read_integer(20, 4), header.read_integer(42, 4)};
  while (extra_fields.bytes.size() >= 4 && extra_fields.read_integer(0, 2) != 1)
    extra_fields = extra_fields.seek(4 + extra_fields.read_integer(2, 2));
  for (std::size_t offset = 4; std::uint64_t & value : values) {
    if (value != UINT32_MAX) continue;
    value = extra_fields.read_integer(offset, 8);
    offset += 8;
  }
  const ZipBytes local_header = archive.seek(values[2], "PK\x03\x04");
  return local_header.slice(30 + local_header.read_integer(26, 2) + local_header.read_integer(28, 2), values[0]).bytes;
}

}  // namespace

std::map<std::string_view, std::string_view> list_zip_entries(std::string_view bytes, const std::string& source) {
  constexpr std::size_t kMaxEntries = 32768;
  constexpr std::size_t kHeaderBytes = 46;
  const ZipBytes archive{bytes, &source};
  auto [offset, entry_count] = find_central_directory(archive);
  if (entry_count > kMaxEntries) fail("{} has more than the limit of {} zip entries", source, kMaxEntries);
  std::map<std::string_view, std::string_view> entries;
  while (entries.size() < entry_count) {
    const ZipBytes header = archive.seek(offset, "PK\x01\x02");
    const std::string_view name = header.slice(kHeaderBytes, header.read_integer(28, 2)).bytes;
    const ZipBytes extra_fields = header.slice(kHeaderBytes + name.size(), header.read_integer(30, 2));
    if (header.read_integer(10, 2) != 0 || (header.read_integer(8, 2) & 1) != 0) {
      fail(
          "{}: the zip entry {} is compressed or encrypted, which torch.save never does; if the checkpoint is inside "
          "this archive, extract it",
          source, format_excerpt(name));
    }
    archive.require(entries.emplace(name, locate_entry(archive, header, extra_fields)).second);
    offset += kHeaderBytes + name.size() + extra_fields.bytes.size() + header.read_integer(32, 2);
  }
  return entries;
}

}  // namespace gpt2
