// Table dialects on input, and passthrough columns on output.

#include <zlib.h>

#include <array>
#include <utility>

#include "cli/expected.hpp"
#include "cli/program.hpp"
#include "cli/texts.hpp"
#include "support/catch.hpp"

namespace gpt2::test {
namespace {

using Cells = std::vector<std::string>;
using Grid = std::vector<Cells>;

const std::string kByteOrderMark = "\xEF\xBB\xBF";

std::string compress_gzip(const std::string& bytes) {
  const TempDirectory directory;
  gzFile file = gzopen((directory / "compressed").c_str(), "wb");
  REQUIRE(gzwrite(file, bytes.data(), bytes.size()) == static_cast<int>(bytes.size()));
  REQUIRE(gzclose(file) == Z_OK);
  return read_bytes(directory / "compressed");
}

/// Formats `rows` as pandas does, or with `quote_all` as R does.
std::string format_table(const Grid& rows, char delimiter, bool quote_all = false,
                         const std::string& line_ending = "\n") {
  std::string text;
  for (const Cells& row : rows) {
    for (const std::string& cell : row) {
      const bool quoted = quote_all || cell.find_first_of(std::string("\"\n") + delimiter) != std::string::npos;
      if (quoted) text += '"';
      for (const char character : cell) text.append(character == '"' ? 2 : 1, character);
      if (quoted) text += '"';
      text += &cell == &row.back() ? line_ending : std::string(1, delimiter);
    }
  }
  return text;
}

std::string format_json(const Grid& rows, bool as_array = false) {
  std::string lines;
  auto array = nlohmann::ordered_json::array();
  for (std::size_t row = 1; row < rows.size(); ++row) {
    nlohmann::ordered_json record;
    for (std::size_t i = 0; i < rows[0].size(); ++i) record[rows[0][i]] = rows[row][i];
    lines += record.dump() + '\n';
    array.push_back(record);
  }
  return as_array ? array.dump(2, ' ', true) : lines;
}

/// Decodes the output of `tokenize`.
Cells decode_texts(const std::vector<Json>& records) {
  Cells texts;
  for (const Json& record : records) {
    std::string& text = texts.emplace_back();
    for (const int id : record["ids"]) text += static_cast<char>(id);
  }
  return texts;
}

// The tiny tokenizer merges nothing in these texts, so their ids are their bytes.
const Grid kItems = {{"item", "text", "Note"},
                     {"007", "NA", "null"},
                     {"2", "Yes, \"so\"; no", "1,5"},
                     {"3", "two\nrows", ""},
                     {"4", "Zoë", "1.50"}};

}  // namespace

TEST_CASE("every table dialect gives the same texts and fields", "[cli][tables]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const std::string csv = format_table(kItems, ',');
  Grid uppercase_header = kItems;
  uppercase_header[0][1] = " TEXT";
  Grid with_blank_row = kItems;
  with_blank_row.insert(with_blank_row.begin() + 2, Cells(3));
  const std::vector<std::pair<std::string, std::string>> files = {
      {"plain.csv", csv},
      {"UPPER.CSV", csv},
      {"no-last-newline.csv", csv.substr(0, csv.size() - 1)},
      {"excel.csv", kByteOrderMark + format_table(kItems, ',', false, "\r\n")},
      {"semicolons.csv", format_table(kItems, ';')},
      {"hint.csv", "sep=;\r\n" + format_table(kItems, ';', false, "\r\n")},
      {"tabs.csv", format_table(kItems, '\t')},
      {"quoted.csv", format_table(kItems, ',', true)},
      {"title.csv", "My items,,\n,,\n" + csv},
      {"gaps.csv", "\n" + format_table(with_blank_row, ',') + ",,\n\n"},
      {"spare-columns.csv", format_table(kItems, ',', false, ",,\n")},
      {"case.csv", format_table(uppercase_header, ',')},
      {"joined.csv", kByteOrderMark + format_table({kItems[0], kItems[1]}, ',') + kByteOrderMark +
                         format_table({kItems[0], kItems[2], kItems[3], kItems[4]}, ',')},
      {"pandas.tsv", format_table(kItems, '\t')},
      {"r.tsv", format_table(kItems, '\t', true)},
      {"records.jsonl", format_json(kItems)},
      {"marked.jsonl", kByteOrderMark + format_json(kItems) + "\r\n"},
      {"lines.json", format_json(kItems)},
      {"array.json", format_json(kItems, true)},
      {"array.jsonl", format_json(kItems, true)},
      {"packed.csv.gz", compress_gzip(csv)},
      {"packed.Tsv.GZ", compress_gzip(format_table(kItems, '\t'))},
      {"packed.jsonl.gz", compress_gzip(format_json(kItems))},
      {"two-members.csv.gz", compress_gzip(csv.substr(0, 20)) + compress_gzip(csv.substr(20))}};
  const auto check = [&](const std::vector<Json>& records) {
    REQUIRE(decode_texts(records) == get_column(kItems, "text"));
    for (std::size_t i = 0; i < records.size(); ++i)
      CHECK(records[i]["meta"] == Json{{"item", kItems[i + 1][0]}, {"Note", kItems[i + 1][2]}});
  };
  for (const auto& [name, bytes] : files) {
    INFO(name);
    gpt2.write_file(name, bytes);
    check(gpt2.get_records({"tokenize", "-f", name}));
  }
  for (const char delimiter : {',', ';', '\t'})
    check(gpt2.get_records({"tokenize", "--table"}, format_table(kItems, delimiter)));
  check(gpt2.get_records({"tokenize", "--jsonl"}, format_json(kItems, true)));
}

TEST_CASE("quotes in an unquoted TSV are kept", "[cli][tables]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  for (const Cells& words : {Cells{"\"", "Go", "\""}, {"\"Go", "on\""}, {"\"Go\"", "on"}, {"5\"", "NA"}, {"\"Go"}}) {
    std::string table = "n\ttext\n";
    for (const std::string& word : words) table += "1\t" + word + '\n';
    gpt2.write_file("words.tsv", table);
    CHECK(decode_texts(gpt2.get_records({"tokenize", "-f", "words.tsv"})) == words);
    CHECK(decode_texts(gpt2.get_records({"tokenize", "--table"}, table)) == words);
    if (words.size() == 1) continue;  // In the first row, an extra tab could also follow R's row names.
    CHECK(decode_texts(gpt2.get_records({"tokenize", "--table"}, table.insert(table.size() - 1, "\t"))) == words);
  }
}

TEST_CASE("R's row names do not shift the columns", "[cli][tables]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  gpt2.write_file("csv.csv", "\"\",\"text\",\"n\"\n\"1\",\"Go\",5\n");
  gpt2.write_file("table.tsv", "\"text\"\t\"n\"\n\"1\"\t\"Go\"\t5\n");
  for (const char* name : {"csv.csv", "table.tsv"})
    check_json_subset(gpt2.get_json({"tokenize", "-f", name}), {{"ids", to_byte_ids("Go")}, {"meta", {{"n", "5"}}}});
}

TEST_CASE("an invalid table is rejected with the cause", "[cli][tables]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const std::string compressed = compress_gzip(format_table(kItems, ','));
  const std::vector<std::array<std::string, 3>> cases = {
      {"a.csv", "item,sentence\n1,Go\n", "'item', 'sentence'"},
      {"a.csv", "item;sentence\n1;Go\n", "'item', 'sentence'"},
      {"a.jsonl", "{\"item\": 1, \"sentence\": \"Go\"}\n", "'item', 'sentence'"},
      {"a.csv", "item,text\n1,Yes, so\n", "line 2 has 3 cells"},
      {"a.csv", "item, text\n1, Yes\n", "a space after each delimiter"},
      {"a.csv", "item, text, n\n1,\"Yes, so\", 2\n2, No, 3\n", "a space after each delimiter"},
      {"a.csv", "item,text,n\n1,Yes\n", "line 2 has 2 cells"},
      {"a.csv", "item,text\n1,\"Yes\n2,No\n", "never closed"},
      {"a.csv", "item,text\n1,\"Say \\\"so\\\" now\"\n", "not doubled"},
      {"a.csv", "text,text\nGo,Stop\n", "is ambiguous"},
      {"a.csv", "item,text\n1,Zo\xEB\n", "UTF-8"},
      {"a.csv", "a,b\n1,2\nxx\xFF,3\n", "byte 10"},
      {"a.json", "[\n  \xFF]", "byte 4"},
      {"a.csv", std::string("\xFF\xFEt\0e\0x\0t\0\n\0", 12), "UTF-16"},
      {"a.csv", "item,text\r1,Go\r", "carriage return"},
      {"a.csv", "item,text\n", "no document"},
      {"a.csv.gz", compressed.substr(0, compressed.size() / 2), "truncated"},
      {"a.jsonl", "{\"text\": null}\n", "must be text"},
      {"a.json", "[\"Go\", \"Stop\"]", "not a JSON object"},
      {"a.xlsx", "PK\x03\x04", "CSV"}};
  for (const auto& [name, bytes, cause] : cases) {
    INFO(bytes);
    gpt2.write_file(name, bytes);
    gpt2.check_rejected(name == "a.xlsx" ? 2 : 1, {"score", "-f", name, "-o", "out.tsv"}, cause);
  }
}

TEST_CASE("an unquoted comma in a CSV cell is an error", "[cli][tables]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  for (const auto& [table, cause] : {std::pair("item,text\n1,So\n2,Yes,\n", "line 3 has 3 cells"),
                                     {"item,text\n1,Yes,\n2,so\n", "line 2 has 3 cells"},
                                     {"text\nYes\n,\nso\n", "line 3 has 2 cells"}}) {
    const ProcessResult result = gpt2.run({"tokenize", "--table"}, table);
    INFO(result.stderr_text);
    CHECK(result.status == 1);
    CHECK(contains(result.stderr_text, cause));
  }
}

TEST_CASE("a table is scored as plain text only with --raw", "[cli][tables]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const std::string table = "n,text\n1,Go\n2,Stop\n";
  for (const char* name : {"a.csv", "a.txt"}) {
    gpt2.write_file(name, table);
    gpt2.check_rejected(2, {"score", "-f", name, "--lines"}, "--raw");
    CHECK(gpt2.get_json({"score", "-f", name, "--raw"})["ids"] == to_byte_ids(table));
  }
  gpt2.check_rejected(2, {"score", "-f", "a.txt"}, "--table");
  gpt2.check_rejected(2, {"score"}, "--table", table);
  gpt2.check_rejected(2, {"score"}, "--jsonl", "{\"text\": \"Go\"}\n");
  CHECK(gpt2.get_records({"score", "--lines"}, "Yes, so\nNo, not so\n").size() == 2);
}

TEST_CASE("passthrough fields follow the result columns, in their order and spelling", "[cli][tables]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  gpt2.write_file("a.jsonl", R"({"Zed": 1.50, "text": "Go", "big": 123456789012345678901, "rt": NaN, "list": [1, "a"]})"
                             "\n"
                             R"({"text": "No", "late": true, "Zed": null, "big": "007"})");
  for (const Arguments& command : {Arguments{"score"},
                                   {"score", "--by", "word"},
                                   {"generate", "-n", "2", "--seed", "1"},
                                   {"activations", "--top", "1", "--layers", "0", "--positions", "0"}}) {
    INFO(command.back());
    gpt2.run_checked(command + Arguments{"-f", "a.jsonl", "-o", "out.tsv"});
    Grid last_columns;
    for (const Cells& row : parse_table(gpt2.read_file("out.tsv"), '\t'))
      last_columns.emplace_back(row.end() - 5, row.end());
    CHECK(last_columns == Grid{{"Zed", "big", "rt", "list", "late"},
                               {"1.50", "123456789012345678901", "NaN", "[1,\"a\"]", ""},
                               {"", "007", "", "", "true"}});
  }
  CHECK(contains(gpt2.get_stdout({"score", "-f", "a.jsonl", "--json"}),
                 R"("meta":{"Zed":1.50,"big":123456789012345678901,"rt":null,"list":[1,"a"]})"));

  // A pipe's schema is inferred from its first record, so a field that first occurs later is an error.
  const ProcessResult piped = gpt2.run({"score", "--jsonl"}, gpt2.read_file("a.jsonl"));
  CHECK(piped.status == 1);
  CHECK(contains(piped.stderr_text, "'late'"));
}

TEST_CASE("a passthrough column with a result column's name is kept, with a warning", "[cli][tables]") {
  const TinyModel model;
  const ProcessResult result = CliRunner(model.path()).run({"tokenize", "--table"}, "id,text\n7,G\n");
  CHECK(result.stdout_text == "line\tposition\tid\ttoken\tstart\tend\tid\n2\t0\t71\tG\t0\t1\t7\n");
  CHECK(contains(result.stderr_text, "two columns are named 'id'"));
}

TEST_CASE("--field is suggested only when the text's column is the one that is missing", "[cli][tables]") {
  const TinyModel model;
  const auto [format, input] = GENERATE(
      table<std::string, std::string>({{"--table", "word,story\nG,1\n"}, {"--jsonl", R"({"word": "G", "story": 1})"}}));
  const CliRunner gpt2(model.path());
  gpt2.check_rejected(1, {"score", format}, "--field", input);
  for (const char* option : {"--group", "--prefix-field"}) {
    const ProcessResult result = gpt2.run({"score", format, "--field", "word", option, "tale"}, input);
    CHECK(contains(result.stderr_text, "'tale'"));
    CHECK(!contains(result.stderr_text, "--field"));
  }
}

TEST_CASE("random tables round-trip every cell", "[cli][tables]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const Cells fragments = {"a",  "NA", "007", "1e3", "\"", "\"\"", ",", ";", "\t",
                           "\n", " ",  "\\",  "'",   "é",  "東",   "#", "|"};
  for (std::uint32_t seed = 0; seed < 60; ++seed) {
    std::mt19937 random(seed);
    const auto cell = [&] {
      std::string text;
      for (std::size_t count = random() % 4; count > 0; --count) text += fragments[random() % fragments.size()];
      return text;
    };
    Grid rows = {{"a b", "story", "text", "É"}};
    for (std::size_t row = 0, count = 1 + random() % 6; row < count; ++row)
      rows.push_back({cell(), std::to_string(row / 2), cell(), cell()});
    const bool quote_all = random() % 2 == 0;
    const std::string line_ending = random() % 2 == 0 ? "\n" : "\r\n";
    const std::vector<std::pair<std::string, std::string>> formats = {
        {"0.csv", format_table(rows, ',', quote_all, line_ending)},
        {"0.csv", format_table(rows, ';', quote_all, line_ending)},
        {"0.tsv", format_table(rows, '\t', quote_all, line_ending)},
        {"0.jsonl", format_json(rows)}};
    auto [input, bytes] = formats[seed % formats.size()];
    INFO("seed " << seed << ":\n" << bytes);
    gpt2.write_file(input, bytes);

    // The second pass reads what the first one wrote.
    for (const std::string pass : {"1", "2"}) {
      const bool csv = random() % 2 == 0;
      const std::string output = pass + (csv ? ".csv" : ".tsv");
      gpt2.run_checked(
          {"score", "-f", input, "--field", pass == "1" ? "text" : "word", "--group", "story", "-o", output});
      const Grid result = parse_table(gpt2.read_file(output), csv ? ',' : '\t');
      CHECK(get_column(result, "word") == get_column(rows, "text"));
      for (const char* name : {"a b", "story", "É"}) CHECK(get_column(result, name) == get_column(rows, name));
      input = output;
    }
  }
}

TEST_CASE("offsets count characters, and a character's tokens share them", "[cli][tables]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const std::string text = "é 東 Hello";  // é and Hello are a token each, and 東 is three.
  const Json offsets = Json::parse("[[0,1], [1,2], [2,3], [2,3], [2,3], [3,4], [4,9]]");
  for (const Arguments& command : {Arguments{"tokenize", text}, {"score", text, "--by", "token"}}) {
    CHECK(gpt2.get_json(command)["offsets"] == offsets);
    const Grid rows = parse_table(gpt2.get_stdout(command), '\t');
    CHECK(get_column(rows, "start") == Cells{"0", "1", "2", "2", "2", "3", "4"});
    CHECK(get_column(rows, "end") == Cells{"1", "2", "3", "3", "3", "4", "9"});
  }
  const Grid words = parse_table(gpt2.get_stdout({"score", text, "--by", "word"}), '\t');
  CHECK(get_column(words, "start") == Cells{"0", "2", "4"});
  CHECK(get_column(words, "end") == Cells{"1", "3", "9"});
  // Offsets refer to the text, so those of the prefix and the separator are empty.
  CHECK(gpt2.get_json({"score", "no", "--prefix", "S"})["offsets"] == Json::parse("[[0,0], [0,0], [0,1], [1,2]]"));
}

TEST_CASE("activations --top writes a row for each of the top-k neurons", "[cli][tables]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  gpt2.run_checked({"activations", "Go", "--top", "3", "-o", "top.csv"});
  const Grid rows = parse_table(gpt2.read_file("top.csv"), ',');
  REQUIRE(rows[0] == Cells{"line", "position", "id", "token", "layer", "rank", "neuron", "value"});
  REQUIRE(rows.size() == 1 + 2 * 2 * 3);
  const auto sites = reference::forward(model, to_byte_ids("Go")).sites;
  for (std::size_t i = 0; i + 1 < rows.size(); ++i) {
    const Cells& row = rows[i + 1];
    CHECK(Cells{row[1], row[4], row[5]} ==
          Cells{std::to_string(i / 6), std::to_string(i / 3 % 2), std::to_string(i % 3 + 1)});
    const reference::Vector& values = sites.at({"mlp_post", i / 3 % 2})[i / 6];
    const double value = values.at(std::stoul(row[6]));
    CHECK(std::abs(std::stod(row[7]) - value) < 1e-4);
    CHECK(std::cmp_equal(std::ranges::count_if(values, [&](double other) { return other > value; }), i % 3));
  }
}

TEST_CASE("a table's shards and a resumed run give the rows of an uninterrupted run", "[cli][tables]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  Grid rows = {{"story", "text", "other"}};
  for (std::size_t i = 0; i < 12; ++i)
    rows.push_back({std::to_string(i / 3), "Go " + std::to_string(i), "No,\n" + std::to_string(i * i)});
  const std::string first_rows = format_table({rows.begin(), rows.begin() + 8}, ',');
  for (const Arguments& options : {Arguments{}, {"--group", "story"}, {"--choices", "text,other", "--answer", "1"}}) {
    INFO(Json(options));
    const Arguments score = Arguments{"score", "-f", "a.csv.gz"} + options;
    gpt2.write_file("a.csv.gz", compress_gzip(format_table(rows, ',')));
    const ProcessResult baseline = gpt2.run(score);
    Grid expected = parse_table(baseline.stdout_text, '\t');
    REQUIRE(expected.size() == rows.size());

    const bool grouped = options.size() == 2;
    for (std::size_t shard = 0; shard < 2; ++shard) {
      Grid shard_rows = {expected[0]};
      for (std::size_t i = 0; i + 1 < expected.size(); ++i) {
        if ((grouped ? i / 3 : i) % 2 == shard) shard_rows.push_back(expected[i + 1]);
      }
      CHECK(parse_table(gpt2.get_stdout(score + Arguments{"--shard", std::to_string(shard) + "/2"}), '\t') ==
            shard_rows);
    }

    const Arguments to_file = score + Arguments{"-o", "out.tsv"};
    gpt2.write_file("a.csv.gz", compress_gzip(first_rows + "a,row,that,is,too,long\n"));
    REQUIRE(gpt2.run(to_file).status == 1);
    gpt2.write_file("a.csv.gz", compress_gzip(format_table(rows, ',')));
    const std::string messages = gpt2.get_stderr(to_file + Arguments{"--resume"});
    CHECK(contains(messages, grouped ? "resuming after document 2" : "resuming after document 7"));
    CHECK(contains(messages, baseline.stderr_text));  // The accuracy counts the earlier rows too.
    CHECK(gpt2.read_file("out.tsv") == baseline.stdout_text);
  }
}

}  // namespace gpt2::test
