#include "io/line_reader.hpp"
#include "support/catch.hpp"
#include "support/temp_directory.hpp"

namespace gpt2::test {
namespace {

using Lines = std::vector<std::string>;

/// A gzip member with uncompressed blocks (RFC 1951 and 1952).
std::string create_gzip_member(std::string_view text) {
  std::string file("\x1F\x8B\x08\0\0\0\0\0\0\x03", 10);
  const auto add_number = [&](std::size_t number, int bytes) {
    for (int byte = 0; byte < bytes; ++byte) file += static_cast<char>(number >> 8 * byte);
  };
  constexpr std::size_t kBlockBytes = 50000;
  for (std::size_t first = 0; first <= text.size(); first += kBlockBytes) {
    const std::string_view block = text.substr(first, kBlockBytes);
    add_number(block.size() < kBlockBytes ? 1 : 0, 1);
    add_number(block.size(), 2);
    add_number(~block.size(), 2);
    file += block;
  }
  std::uint32_t crc = ~0U;
  for (const unsigned char byte : text) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1) * 0xEDB88320;
  }
  add_number(~crc, 4);
  add_number(text.size(), 4);
  return file;
}

Lines read_remaining_lines(LineReader& reader) {
  Lines lines;
  while (const auto line = reader.read_line()) lines.emplace_back(*line);
  return lines;
}

Lines read_lines(const std::string& bytes, std::size_t max_line_bytes = 1 << 20) {
  const TempDirectory directory;
  write_bytes(directory / "corpus", bytes);
  LineReader reader(directory / "corpus", max_line_bytes);
  return read_remaining_lines(reader);
}

}  // namespace

TEST_CASE("a gzipped file has the same lines as the plain file, also after rewind", "[io]") {
  Lines lines = {"", std::string(200000, 'x')};
  for (int number = 0; number < 30000; ++number) lines.push_back(std::to_string(number));
  std::string text;
  for (const std::string& line : lines) text += line + '\n';
  const TempDirectory directory;
  write_bytes(directory / "corpus", GENERATE(true, false) ? create_gzip_member(text) : text);

  LineReader reader(directory / "corpus", 200000);
  REQUIRE(reader.can_rewind());
  for (int pass = 0; pass < 2; ++pass) {
    CHECK(reader.get_progress() < 0.5);
    CHECK((read_remaining_lines(reader) == lines));
    CHECK(reader.line_number() == lines.size());
    CHECK(reader.line_offset() == text.size() - lines.back().size() - 1);
    CHECK(reader.get_progress() == 1);
    reader.rewind();
  }
}

TEST_CASE("a gzip file may be empty, compressed or concatenated", "[io]") {
  CHECK(read_lines(create_gzip_member("")).empty());
  CHECK(read_lines(create_gzip_member("a\nb") + create_gzip_member("c\nd")) == Lines{"a", "bc", "d"});
  CHECK(read_lines("\x1F") == Lines{"\x1F"});
  // Python's gzip.compress(b"ab\n" * 20).
  const std::vector<unsigned char> compressed = {31, 139, 8,  0, 0, 0,   0,   0,  2,  3,  75, 76, 226,
                                                 74, 36,  23, 1, 0, 235, 119, 81, 96, 60, 0,  0,  0};
  CHECK(read_lines({compressed.begin(), compressed.end()}) == Lines(20, "ab"));
}

TEST_CASE("NUL padding between gzip members is skipped, and a corrupt later member is an error", "[io]") {
  const std::string first = create_gzip_member("a\n");
  const std::string second = create_gzip_member("b\n");
  for (const std::size_t padding : {1, 512, 100000}) {
    const std::string padded = std::string(first).append(padding, '\0').append(second).append(padding, '\0');
    CHECK(read_lines(padded) == Lines{"a", "b"});
  }
  for (const std::string& corrupt : {second.substr(1), second.substr(0, 1), second.substr(0, 14), "x" + second})
    CHECK_FAILS(read_lines(first + corrupt), "corrupt or truncated");
}

TEST_CASE("a truncated or corrupt gzip file is rejected, as is a line above max_line_bytes", "[io]") {
  const std::string file = create_gzip_member("one\ntwo\nthree\n");
  for (std::size_t size = 2; size < file.size(); ++size) {
    CAPTURE(size);
    CHECK_FAILS(read_lines(file.substr(0, size)), "corrupt or truncated");
  }
  for (std::size_t offset = 11; offset < file.size(); ++offset) {
    CAPTURE(offset);
    std::string corrupt = file;
    corrupt[offset] ^= 1;
    CHECK_FAILS(read_lines(corrupt), "corrupt or truncated");
  }
  CHECK_FAILS(read_lines(file, 4), "line 3");
}

}  // namespace gpt2::test
