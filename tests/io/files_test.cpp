#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/atomic_file.hpp"
#include "io/line_reader.hpp"
#include "support/catch.hpp"
#include "support/temp_directory.hpp"

namespace gpt2::test {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

void write_atomically(const Path& path, std::string_view bytes) {
  AtomicFile output(path);
  output.file().write(bytes);
  output.commit();
}

}  // namespace

TEST_CASE("AtomicFile replaces its target only on commit", "[files]") {
  const TempDirectory directory;
  write_bytes(directory / "out", "old");
  fs::permissions(directory / "out", fs::perms::owner_read | fs::perms::owner_write);
  std::string expected = "old";
  {
    AtomicFile output(directory / "out");
    output.file().write("new");
    CHECK(read_bytes(directory / "out") == "old");
    SECTION("abandoned") {}
    SECTION("interrupted") {
      AtomicFile::remove_temporary_files();
      CHECK(list_directory(directory.path()) == Names{"out"});
    }
    SECTION("committed") {
      output.commit();
      expected = "new";
    }
  }
  CHECK(read_bytes(directory / "out") == expected);
  CHECK(list_directory(directory.path()) == Names{"out"});
  CHECK(fs::status(directory / "out").permissions() == (fs::perms::owner_read | fs::perms::owner_write));
}

TEST_CASE("AtomicFile accepts a symlink, a FIFO, a descriptor and a 255-byte name", "[files]") {
  const TempDirectory directory;
  fs::create_symlink("target", directory / "link");
  write_atomically(directory / "link", "linked");
  CHECK(fs::is_symlink(directory / "link"));
  CHECK(read_bytes(directory / "target") == "linked");

  REQUIRE(mkfifo((directory / "pipe").c_str(), 0600) == 0);
  const File reader(directory / "pipe", O_RDONLY | O_NONBLOCK);
  write_atomically(directory / "pipe", "piped");
  CHECK(reader.read_all(100) == "piped");
  CHECK(fs::is_fifo(directory / "pipe"));

  const File log(directory / "target", O_WRONLY | O_APPEND);
  write_atomically("/dev/fd/" + std::to_string(log.descriptor()), " and appended");
  CHECK(read_bytes(directory / "target") == "linked and appended");

  write_atomically(directory / std::string(255, 'n'), "long");
  CHECK(read_bytes(directory / std::string(255, 'n')) == "long");
}

TEST_CASE("AtomicFile rejects an unwritable path on construction", "[files]") {
  const TempDirectory directory;
  CHECK_FAILS(AtomicFile(directory / "missing" / "out"), "missing/out: No such file");
  CHECK_FAILS(AtomicFile(directory.path()), "Is a directory");
  fs::create_symlink("loop", directory / "loop");
  CHECK_FAILS(AtomicFile(directory / "loop"), "loop of symbolic links");
  CHECK(list_directory(directory.path()) == Names{"loop"});
}

TEST_CASE("read_file rejects a file above max_bytes", "[files]") {
  const TempDirectory directory;
  write_bytes(directory / "five", "12345");
  CHECK(read_file(directory / "five", 5) == "12345");
  CHECK_FAILS(read_file(directory / "five", 4), "larger than the limit");
  CHECK_FAILS(read_file(directory / "none", 4), "none: No such file");
  CHECK_FAILS(read_file(directory.path(), 1 << 20), "Is a directory");
}

TEST_CASE("MappedFile is readable past a file that ends on a page boundary", "[files]") {
  const TempDirectory directory;
  const std::string contents(sysconf(_SC_PAGESIZE), 'x');
  write_bytes(directory / "page", contents);
  const MappedFile mapped(directory / "page");
  mapped.release(mapped.bytes());
  CHECK(std::string(mapped.bytes().begin(), contents.size() + 64) == contents + std::string(64, '\0'));
  CHECK_FAILS(MappedFile(directory.path()), "not a regular file");
}

TEST_CASE("LineReader reports line numbers and offsets across buffer boundaries", "[files]") {
  const TempDirectory directory;
  const Names lines = {"first", "", std::string(300000, 'x'), "with\r", "last"};
  std::string text;
  for (const std::string& line : lines) text += line + '\n';
  if (GENERATE(false, true)) text.pop_back();
  write_bytes(directory / "lines", text);

  LineReader reader(File(directory / "lines", O_RDONLY), 300000);
  std::size_t offset = 0;
  for (std::size_t index = 0; index < lines.size(); ++index) {
    CHECK((reader.read_line() == lines[index]));
    CHECK(reader.line_number() == index + 1);
    CHECK(reader.line_offset() == offset);
    offset += lines[index].size() + 1;
  }
  CHECK_FALSE(reader.read_line().has_value());

  LineReader limited_reader(File(directory / "lines", O_RDONLY), 299999);
  limited_reader.read_line();
  limited_reader.read_line();
  CHECK_FAILS(limited_reader.read_line(), "line 3");
}

}  // namespace gpt2::test
