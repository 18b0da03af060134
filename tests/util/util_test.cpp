#include <atomic>

#include "gpt2/array.hpp"
#include "gpt2/index_list.hpp"
#include "support/catch.hpp"
#include "util/float_conversion.hpp"
#include "util/thread_pool.hpp"
#include "util/top_k.hpp"
#include "util/utf8.hpp"

namespace gpt2::test {

using Indices = std::vector<std::size_t>;

TEST_CASE("IndexList resolves to sorted, unique indices", "[util]") {
  CHECK(IndexList().resolve(3) == Indices{0, 1, 2});
  CHECK(IndexList("5-7, 0,3,6", "layer").resolve(8) == Indices{0, 3, 5, 6, 7});
  CHECK(IndexList("last,0", "layer").resolve(12) == Indices{0, 11});
  CHECK(IndexList("4-last", "layer").resolve(6) == Indices{4, 5});
  CHECK(IndexList("4-last", "position").contains(900, 5));
  CHECK_FALSE(IndexList("last", "position").contains(6, 5));
  CHECK(IndexList("2-4000000000", "layer").select_below(4) == Indices{2, 3});
  CHECK(IndexList("last", "position").select_below(0).empty());
  CHECK_FAILS(IndexList("0-12", "layer").resolve(12), "layer index 12 is out of range");
}

TEST_CASE("a negative index counts from the end", "[util]") {
  CHECK(IndexList("-1", "layer").resolve(12) == Indices{11});
  CHECK(IndexList("-3--2,-12", "layer").resolve(12) == Indices{0, 9, 10});
  CHECK(IndexList("9--2", "layer").resolve(12) == Indices{9, 10});
  CHECK(IndexList("-2", "position").contains(4, 5));
  CHECK_FALSE(IndexList("-2", "position").contains(5, 5));
  CHECK(IndexList("-5--2", "position").select_below(3) == Indices{0, 1});
  CHECK_FAILS(IndexList("-13", "layer").resolve(12), "layer index -13 is out of range");
  CHECK_FAILS(IndexList("3--11", "layer").resolve(12), "is reversed");
}

TEST_CASE("IndexList rejects invalid syntax", "[util]") {
  for (const char* text : {"", ",", "1,", "-", "--1", "-1--2", "-2-3", "1-", "1-2-3", "a", "1.5", "+1", "0x1", "1 2",
                           "7-5", "last-3", "18446744073709551615", "99999999999999999999999"}) {
    CAPTURE(text);
    CHECK_THROWS_AS(IndexList(text, "layer"), UsageError);
  }
}

TEST_CASE("parallel_for runs each index once, and never uses a thread index concurrently", "[util]") {
  ThreadPool pool(GENERATE(1, 2, 7));
  std::vector<std::atomic<bool>> busy(pool.size());
  std::atomic<int> conflict_count = 0;
  std::size_t mismatch_count = 0;
  for (std::size_t loop = 0; loop < 2000; ++loop) {
    std::vector<int> calls(loop * 7 % 67);
    pool.parallel_for(calls.size(), [&](std::size_t index, std::size_t thread) {
      if (busy.at(thread).exchange(true)) ++conflict_count;
      ++calls.at(index);
      busy[thread] = false;
    });
    mismatch_count += calls.size() - std::ranges::count(calls, 1);
  }
  CHECK(mismatch_count == 0);
  CHECK(conflict_count == 0);
}

TEST_CASE("parallel_for propagates an exception and leaves the pool usable", "[util]") {
  ThreadPool pool(GENERATE(1, 4));
  const auto failing = [](std::size_t index, std::size_t /*thread*/) {
    if (index % 10 == 9) throw Error("task failed");
  };
  CHECK_FAILS(pool.parallel_for(100, failing), "task failed");
  std::atomic<std::size_t> sum = 0;
  pool.parallel_for(100, [&](std::size_t index, std::size_t /*thread*/) { sum += index; });
  CHECK(sum == 4950);
}

TEST_CASE("background tasks run in order, and a loop finishes while one blocks its worker", "[util]") {
  ThreadPool pool(GENERATE(2, 9));
  std::promise<void> loop_done;
  const std::future<void> is_loop_done = loop_done.get_future();
  std::vector<int> order;
  const auto enqueue = [&](auto task) { return pool.enqueue(std::packaged_task<void()>(std::move(task))); };
  enqueue([&] {
    is_loop_done.wait();
    order.push_back(1);
  });
  std::future<void> failing = enqueue([] { throw Error("task failed"); });
  std::future<void> last = enqueue([&] { order.push_back(2); });
  std::atomic<std::size_t> sum = 0;
  pool.parallel_for(100, [&](std::size_t index, std::size_t /*thread*/) { sum += index; });
  CHECK(pool.count_available_threads() == pool.size() - 1);
  loop_done.set_value();
  last.get();
  CHECK(sum == 4950);
  CHECK(order == std::vector{1, 2});
  CHECK_FAILS(failing.get(), "task failed");
}

TEST_CASE("AlignedBuffer is zero-initialized and aligned at every size", "[util]") {
  for (const std::size_t bytes : {1, 65, 4097, (4 << 20) + 1}) {
    const AlignedBuffer memory(bytes);
    CHECK(memory.size() >= bytes);
    CHECK(reinterpret_cast<std::uintptr_t>(memory.as<char>()) % 64 == 0);
    CHECK(std::string_view(memory.as<char>(), bytes).find_first_not_of('\0') == std::string_view::npos);
  }
}

TEST_CASE("conversion to float16 rounds to the nearest value, with ties to even", "[util]") {
  std::vector<float> values;
  std::vector<std::uint16_t> expected;
  for (std::uint16_t half = 0; half < 0x7BFF; ++half) {
    const float midpoint = (half_to_float(half) + half_to_float(half + 1)) / 2;
    values.insert(values.end(),
                  {half_to_float(half), std::nextafter(midpoint, 0.0F), midpoint, -std::nextafter(midpoint, 1e9F)});
    for (const int bits : {+half, +half, half + half % 2, (half + 1) | 0x8000})
      expected.push_back(static_cast<std::uint16_t>(bits));
  }
  values.insert(values.end(), {65519.996F, NAN});
  expected.insert(expected.end(), {0x7BFF, 0x7E00});
  std::vector<Half> actual(values.size());
  convert_to_half(values, actual.data());
  CHECK(std::ranges::equal(actual, expected, {}, &Half::bits));
  CHECK_FAILS(convert_to_half(std::array{1.0F, -65520.0F}, actual.data()), "-65520 overflows float16");
}

TEST_CASE("top-k indices are in descending order of value, with ties to the lower index", "[util]") {
  const std::vector<float> values = {1, 5, -2, 5, 3, 5, 3};
  CHECK(find_top_k_indices(values, 0).empty());
  CHECK(find_top_k_indices(values, 2) == Indices{1, 3});
  CHECK(find_top_k_indices(values, 4) == Indices{1, 3, 5, 4});
  CHECK(find_top_k_indices(values, 99) == Indices{1, 3, 5, 4, 6, 0, 2});
}

TEST_CASE("invalid UTF-8 is repaired as the Unicode standard recommends", "[util]") {
  // The examples of section 3.9, "U+FFFD Substitution of Maximal Subparts". Each ? stands for U+FFFD.
  const std::vector<std::pair<std::string, std::string>> examples = {
      {"\xC0\xAF\xE0\x80\xBF\xF0\x81\x82\x41", "????????A"},
      {"\xED\xA0\x80\xED\xBF\xBF\xED\xAF\x41", "????????A"},
      {"\xF4\x91\x92\x93\xFF\x41\x80\xBF\x42", "?????A??B"},
      {"\xE1\x80\xE2\xF0\x91\x92\xF1\xBF\x41", "????A"}};
  for (const auto& example : examples) {
    std::string expected;
    for (const char character : example.second) expected += character == '?' ? "\uFFFD" : std::string(1, character);
    CHECK(repair_utf8(example.first) == expected);
    CHECK((find_invalid_utf8("é" + example.first) == 2U));
  }
  CHECK_FALSE(find_invalid_utf8("aé東🤗\U0010FFFF").has_value());
  CHECK(count_incomplete_utf8_bytes("a\xF0\x9F\xA4") == 3);
  CHECK(count_incomplete_utf8_bytes("a🤗") == 0);
  CHECK(count_incomplete_utf8_bytes("a\x80") == 0);
}

TEST_CASE("whitespace is Unicode's White_Space", "[util]") {
  std::vector<int> actual;
  for (int code = 0; code <= 0x10FFFF; ++code) {
    if (is_whitespace(code)) actual.push_back(code);
  }
  CHECK(actual == std::vector<int>{9,      10,     11,     12,     13,     32,     0x85,   0xA0,   0x1680,
                                   0x2000, 0x2001, 0x2002, 0x2003, 0x2004, 0x2005, 0x2006, 0x2007, 0x2008,
                                   0x2009, 0x200A, 0x2028, 0x2029, 0x202F, 0x205F, 0x3000});
}

TEST_CASE("control characters are escaped for terminal output", "[util]") {
  CHECK(escape_control_characters("é\x1b[2J") == "é\\x1b[2J");
  CHECK(escape_control_characters("a\n\tb", true) == "a\n\tb");
  CHECK(escape_control_characters("\n\t\r\x7F\xC2\x9B").find_first_of("\n\t\r\x7F\x9B") == std::string::npos);
  CHECK(get_display_width("a東e\u0301") == 4);
}

}  // namespace gpt2::test
