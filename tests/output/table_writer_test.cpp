#include "output/table_writer.hpp"

#include <sstream>

#include "output/text_layout.hpp"
#include "support/catch.hpp"
#include "util/utf8.hpp"

namespace gpt2::test {
namespace {

using Style = TableWriter::Style;

std::string write_rows(Style style, const Cell& cell) { return TableWriter(style, true).write({{"name"}, {{cell}}}); }

std::vector<std::string> split_words(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

}  // namespace

TEST_CASE("CSV leaves numbers of any locale and a lone dash unchanged", "[output]") {
  for (const std::string text : {"-", " -", "-1,5", "-5%", "+2,5 %", "-1.234,56", "-1 234,5", "-1\u202F234", "-1'234.5",
                                 "-1,23,456.7", "-,5", "-1,5E-03", "-$5", "-5,00 €", "-\u0663\u066B\u0665", "-Inf"}) {
    CHECK(write_rows(Style::csv, text) == '"' + text + "\"\n");
    CHECK(write_rows(Style::csv, {Cell::Kind::passthrough, text}) == '"' + text + "\"\n");
  }
  CHECK(write_rows(Style::csv, {Cell::Kind::passthrough, "-1.50"}) == "-1.50\n");
}

TEST_CASE("CSV guards formulas with an apostrophe, and TSV does not", "[output]") {
  for (const std::string text : {"=1", "=A1", "@bob", "+44 20", "- Hello there", "-1+1", "-1-2", "-E1", "-$E$1", "+",
                                 "--1", "-5%*A1", "-1e", "-SUM(1,5)", "-1\xFF"}) {
    CHECK(write_rows(Style::csv, {Cell::Kind::passthrough, text}) == "\"'" + repair_utf8(text) + "\"\n");
    CHECK(write_rows(Style::tsv, {Cell::Kind::passthrough, text}) == repair_utf8(text) + '\n');
  }
  CHECK(write_rows(Style::csv, "\t=1") == "\"'\t=1\"\n");
}

TEST_CASE("TableWriter rejects a table whose columns differ from the first", "[output]") {
  TableWriter writer(Style::tsv);
  CHECK(writer.write({{"a", "b"}, {{1, 0.5F}}}) == "a\tb\n1\t0.5\n");
  CHECK(writer.write({{"a", "b"}, {{2, NAN}}}) == "2\t\n");
  CHECK_FAILS(writer.write({{"a", "b", "c"}, {{1, 2, 3}}}), "3 columns differ");
  CHECK_FAILS(writer.write({{"b", "a"}, {{1, 2}}}), "columns differ");
}

TEST_CASE("an aligned table fits max_width without splitting a number", "[output]") {
  const Table table{{"layer", "standard_error", "example", "effect", "recovered"},
                    {{11, 0.125F, "the bank of the river 12.375 was muddy after rain", -1234.5F, 100.25F},
                     {3, NAN, "東京 7.250", 2.0F, 0.5F}}};
  const std::string unlimited = TableWriter(Style::aligned).write(table);
  CHECK(std::ranges::count(unlimited, '\n') == 3);
  for (std::size_t max_width = 22; max_width < 120; ++max_width) {
    const std::string text = TableWriter(Style::aligned, false, max_width).write(table);
    INFO(text);
    std::istringstream lines(text);
    for (std::string line; std::getline(lines, line);) CHECK(get_display_width(line) <= max_width);
    const std::vector<std::string> words = split_words(text);
    for (const std::string& word : split_words(unlimited.substr(unlimited.find('\n'))))
      CHECK(std::ranges::count(words, word) > 0);
  }
  CHECK(TableWriter(Style::aligned, false, 200).write(table) == unlimited);
}

TEST_CASE("an aligned table wraps long column names before it wraps rows", "[output]") {
  const Table table{{"layer", "standard_error", "together_effect"}, {{11, 0.125F, -2.5F}}};
  CHECK(TableWriter(Style::aligned, false, 30).write(table) ==
        "layer  standard_  together_\n"
        "           error     effect\n"
        "   11      0.125     -2.500\n");
}

TEST_CASE("format_paragraph wraps at spaces and escapes control characters", "[output]") {
  CHECK(format_paragraph("a gap of 12.345 or\n\nless\x1b\n", {.max_width = 12}) ==
        "a gap of\n12.345 or\n\nless\\x1b\n");
  CHECK(format_paragraph("abcdefg", {.max_width = 3}) == "abc\ndef\ng");
}

}  // namespace gpt2::test
