#include "io/buffered_writer.hpp"

#include <fcntl.h>

#include "support/catch.hpp"
#include "support/numbers.hpp"
#include "support/temp_directory.hpp"

namespace gpt2::test {

TEST_CASE("BufferedWriter keeps the order of small, large and background writes", "[files]") {
  const TempDirectory directory;
  const File file(directory / "out", O_WRONLY | O_CREAT);
  ThreadPool pool(GENERATE(1, 3));
  BufferedWriter writer(file);
  Random random(1);
  std::string expected;
  for (int index = 0; index < 60; ++index) {
    const std::string bytes(random.next_index(2) == 0 ? random.next_index(99) : 300'000,
                            static_cast<char>('A' + index));
    if (random.next_index(3) == 0) {
      writer.write(bytes);
    } else {
      AlignedBuffer block = AlignedBuffer::allocate_pooled(bytes.size() + 1);
      bytes.copy(block.as<char>(), bytes.size());
      writer.write_in_background(pool, std::move(block), bytes.size());
    }
    expected += bytes;
  }
  CHECK(writer.size() == expected.size());
  writer.flush();
  CHECK((read_file(directory / "out", expected.size()) == expected));
}

TEST_CASE("after a background write fails, every flush fails", "[files]") {
  const File read_only("/dev/null", O_RDONLY);
  ThreadPool pool(GENERATE(1, 2));
  BufferedWriter writer(read_only);
  writer.write_in_background(pool, AlignedBuffer(1 << 20), 1 << 20);
  CHECK_FAILS(writer.flush(), "cannot write /dev/null");
  CHECK_FAILS(writer.flush(), "cannot write /dev/null");
}

}  // namespace gpt2::test
