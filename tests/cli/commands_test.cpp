// Input, output and the text commands, on tiny models.

#include "cli/program.hpp"
#include "cli/texts.hpp"
#include "support/catch.hpp"
#include "support/tiny_model.hpp"

namespace gpt2::test {
namespace {

const std::vector<Arguments> kTextCommands = {
    {"tokenize"}, {"generate", "--seed", "1", "-n", "5"}, {"score"}, {"activations"}};

std::string join_tokens(const Json& record) {
  std::string text;
  for (const Json& token : record["tokens"]) text += token.get<std::string>();
  return text;
}

}  // namespace

TEST_CASE("every command's help ends with examples", "[cli]") {
  const CliRunner gpt2("no-such-model");
  for (const char* command : {"generate", "predict", "params", "activations", "tokenize", "detokenize", "score",
                              "download", "scan", "neuron", "explain", "patch", "sublayer", "bench"}) {
    const std::string help = gpt2.get_stdout({command, "--help"});
    INFO(help);
    CHECK(contains(help.substr(std::min(help.size(), help.find("Example"))), std::string("gpt2 ") + command));
    CHECK_FALSE(contains(help, "--json TEXT"));  // A flag takes no value.
  }
}

TEST_CASE("a usage error exits with 2, one message and no file", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const std::vector<std::pair<Arguments, std::string>> cases = {
      {{"generate", "a", "--no-such-option"}, "--no-such-option"},
      {{"generate", "a", "-n", "-1"}, "-1"},
      {{"generate", "a", "-n", "many"}, "many"},
      {{"generate", "a", "--temperature", "-1"}, "temperature"},
      {{"generate", "a", "--temperature", "nan"}, "temperature"},
      {{"generate", "a", "--top-p", "1.5"}, "top-p"},
      {{"generate", "a", "--repetition-penalty", "0"}, "penalty"},
      {{"generate", "a", "--samples", "0"}, "samples"},
      {{"generate", "a", "--beams", "0"}, "beams"},
      {{"generate", "a", "--stop", ""}, "stop"},
      {{"generate", "a", "--precision", "int3"}, "int3"},
      {{"generate", "a", "--isa", "mmx"}, "mmx"},
      {{"generate", "a", "--lines", "--shard", "1/2"}, "--seed"},
      {{"activations", "a", "--layers", "2"}, "layer"},
      {{"activations", "a", "--layers", "1-0"}, "1-0"},
      {{"activations", "a", "--neurons", "37"}, "37"},
      {{"activations", "a", "--site", "nowhere"}, "nowhere"},
      {{"activations", "a", "--heads", "1"}, "have heads"},
      {{"score", "a", "--by", "page"}, "page"},
      {{"score", "a", "--window", "66"}, "64"},
      {{"score", "a", "--window", "65", "--by", "word"}, "64"},
      {{"score", "a", "--window", "8", "--stride", "9"}, "stride"},
      {{"score", "a", "--lines", "--jsonl"}, "--jsonl"},
      {{"score", "a", "--lines", "--shard", "3/2"}, "3/2"},
      {{"score", "a", "--resume"}, "--lines"},
      {{"score", "a", "--at", "0"}, "--ablate"},
      {{"score", "a", "--ablate", "head.0.3"}, "head"},
      {{"score", "a", "--set", "0.1"}, "="},
      {{"score", "a", "--scale", "0.1=inf"}, "inf"},
      {{"score", "a", "--ablate-mean", "0.1"}, "--atlas"},
      {{"neuron", "2.0"}, "layer"}};
  for (const auto& [arguments, part] : cases) gpt2.check_rejected(2, arguments + Arguments{"-o", "out"}, part);
  gpt2.check_rejected(2, {"score", "a", "-o", "x.npy"}, ".npy");
  gpt2.check_rejected(2, {"frobnicate"}, "frobnicate");
}

TEST_CASE("bad input exits with 1, one message and no file", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  for (const Arguments& command : kTextCommands) {
    gpt2.check_rejected(1, command + Arguments{"-o", "out"}, "byte 5", "Hello\xFF there");
    gpt2.check_rejected(1, command + Arguments{"-o", "out", "-f", "absent.txt"}, "absent.txt");
    gpt2.check_rejected(1, command + Arguments{"-o", "out", "-f", "."}, "directory");
    gpt2.check_rejected(1, command + Arguments{"a", "-o", "absent/out"}, "absent/out");
    gpt2.check_rejected(1, command + Arguments{"--jsonl", "--json"}, "line 1", "{\"text\": \n");
    gpt2.check_rejected(1, command + Arguments{"--jsonl", "--json"}, "--field", "{\"body\": \"a\"}\n");
    gpt2.check_rejected(1, command + Arguments{"--jsonl", "--json"}, "line 1", "{\"text\": 3}\n");
  }
  gpt2.check_rejected(1, {"score", "--ids", "1,269", "-o", "out"}, "269");
}

TEST_CASE("a corrupt model is reported with the cause", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const auto weights = model.directory / "model.safetensors";
  const std::string bytes = read_bytes(weights);
  std::string cause;
  SECTION("a Git LFS pointer") {
    write_bytes(weights, "version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 548105171\n");
    cause = "git lfs pull";
  }
  SECTION("one byte short") {
    write_bytes(weights, bytes.substr(0, bytes.size() - 1));
    cause = "truncated";
  }
  SECTION("a truncated PyTorch file") {
    std::filesystem::remove(weights);
    write_bytes(model.directory / "pytorch_model.bin", "PK\x03\x04 and so on");
    cause = "pytorch_model.bin is truncated";
  }
  gpt2.check_rejected(1, {"generate", "a", "-o", "out"}, cause);
  gpt2.check_rejected(1, {"params", "-o", "out"}, cause);
}

TEST_CASE("a token without an embedding fails only when used, and a padding id is never generated", "[cli]") {
  const TinyModel padded({.vocab_size = 400});
  const Arguments high_temperature = {"generate", "a",   "--temperature", "50",     "--top-k", "0",
                                      "-n",       "200", "--ignore-eos",  "--seed", "1"};
  CHECK(std::ranges::max(flatten_numbers(CliRunner(padded.path()).get_json(high_temperature)["ids"])) < kTinyVocabSize);

  const TinyModel model;
  write_bytes(model.directory / "tokenizer.json", create_tiny_tokenizer_json(true, R"(,{"id":269,"content":"<pad>"})"));
  const CliRunner gpt2(model.path());
  gpt2.run_checked({"score", "Hello"});
  gpt2.check_rejected(1, {"score", "Hello<pad>"}, "269");
}

TEST_CASE("files and pipes are normalized: BOM, CRLF and the trailing newline", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const std::string saved = "\xEF\xBB\xBFHello\r\n the\r\n";
  gpt2.write_file("saved.txt", saved);
  for (const Arguments& command : kTextCommands) {
    const Json clean =
        gpt2.get_json(command + Arguments{"Hello\n the"}, "stdin is not read when there is a text argument");
    CHECK(gpt2.get_json(command, saved) == clean);
    CHECK(gpt2.get_json(command + Arguments{"-f", "saved.txt"}) == clean);
    CHECK(gpt2.get_json(command + Arguments{"--ids", "262,10,258"}) == clean);
    check_json_subset(clean, {{"format", 1}, {"model", model.path().string()}, {"bos", false}});
  }
  CHECK(gpt2.get_json({"tokenize", "--raw"}, saved)["ids"] == Json{0xEF, 0xBB, 0xBF, kTinyHello, 13, 10, 258, 13, 10});
  CHECK(gpt2.get_json({"tokenize", "--bos", "Hello"})["ids"] == Json{kTinyEndOfText, kTinyHello});
  CHECK(gpt2.get_json({"tokenize", "a<|endoftext|>"})["ids"] == Json{97, kTinyEndOfText});
  CHECK(gpt2.get_json({"tokenize", "a<|endoftext|>", "--no-special"})["ids"].size() == 14);
}

TEST_CASE("--lines and --jsonl keep order, line numbers and other fields", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  for (const Arguments& command : kTextCommands) {
    check_json_subset(gpt2.get_records(command + Arguments{"--lines"}, "\xEF\xBB\xBFone\r\n\r\nthree\n\n\nsix"),
                      Json::parse(R"([{"line": 1}, {"line": 3}, {"line": 6}])"));
    const Json meta = Json::parse(R"({"id": 18446744073709551615, "text": ["é", null, {"x": 0.1}]})");
    Json record = meta;
    record["body"] = "Hello";
    const Json result = gpt2.get_json(command + Arguments{"--jsonl", "--field", "body"}, "\n" + record.dump() + "\r\n");
    CHECK(result["meta"] == meta);
    CHECK(result["line"] == 2);
  }
  CHECK(join_tokens(gpt2.get_json({"tokenize", "--lines"}, " one \r\n")) == " one ");
  CHECK(join_tokens(gpt2.get_json({"tokenize", "--jsonl"}, R"({"text": "a\r\nb\n"})")) == "a\r\nb\n");
}

TEST_CASE("batched and single documents are bit-exact", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const std::vector<std::string> texts = {"x", "123456789", std::string(150, 'y')};
  for (const auto& [command, key] : {std::pair("score", "logprobs"), {"activations", "values"}}) {
    const auto batched = gpt2.get_records({command, "--lines", "--bos"}, texts[0] + "\n" + texts[1] + "\n" + texts[2]);
    for (std::size_t i = 0; i < texts.size(); ++i) {
      CHECK(batched.at(i)[key] == gpt2.get_json({command, texts[i], "--bos", "-t", "1"})[key]);
    }
  }
}

TEST_CASE("sampling depends on the seed, and greedy decoding does not", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const Arguments generate = {"generate", "Hello", "-n", "30", "--ignore-eos"};
  const auto ids = [&](const Arguments& extra_arguments) { return gpt2.get_json(generate + extra_arguments)["ids"]; };

  const Json unseeded = gpt2.get_json(generate);
  CHECK(ids({"--seed", unseeded["seed"].dump()}) == unseeded["ids"]);
  CHECK(ids({"--seed", "1"}) != ids({"--seed", "2"}));
  CHECK(ids({"--seed", "1"}) == ids({"--seed", "1", "--no-draft", "-t", "3"}));
  CHECK(ids({"--seed", "1", "--temperature", "0"}) == ids({"--seed", "2", "--temperature", "0"}));
  CHECK(ids({"--seed", "1", "--temperature", "0"}) == ids({"--seed", "2", "--temperature", "1e-6"}));

  const auto lines = gpt2.get_records({"generate", "--lines", "--seed", "1", "--ignore-eos"}, "Hello\nHello\n");
  CHECK(lines.at(0)["ids"] != lines.at(1)["ids"]);
}

TEST_CASE("generate at the context length boundaries", "[cli]") {
  const TinyModel model({.context_length = 1024});
  const CliRunner gpt2(model.path());
  const Arguments generate = {"generate", "-n", "4", "--temperature", "0", "--ignore-eos"};
  const std::string full_context(1024, 'x');

  CHECK(gpt2.get_json(generate + Arguments{""})["ids"] == gpt2.get_json(generate + Arguments{"<|endoftext|>"})["ids"]);
  check_json_subset(gpt2.get_json(generate, full_context.substr(1)), {{"finish", "length"}});
  CHECK(gpt2.get_json(generate, full_context)["ids"].size() == 4);
  CHECK(contains(gpt2.run(generate, full_context).stderr_text, "context"));
  for (const char* part : {"1025", "1024", "truncate"}) gpt2.check_rejected(1, generate, part, "y" + full_context);
  CHECK(gpt2.get_json(generate + Arguments{"--truncate"}, "y" + full_context)["ids"] ==
        gpt2.get_json(generate, full_context)["ids"]);
}

TEST_CASE("params counts each stored parameter once, and no mask", "[cli]") {
  for (const bool is_tied : {true, false}) {
    const TinyModel model({.tie_word_embeddings = is_tied, .has_mask_tensors = true});
    std::size_t total = 0;
    for (const auto& [name, tensor] : create_tiny_weights({.tie_word_embeddings = is_tied}))
      total += tensor.values.size();
    check_json_subset(CliRunner(model.path()).get_json({"params"}),
                      {{"total", total}, {"mlp", 2 * (2 * 21 * 37 + 37 + 21)}});
  }
}

TEST_CASE("activations selects from the same values in JSON and .npy", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const Arguments dump = {"activations", "Hello the cat"};
  const Json all = gpt2.get_json(dump);
  const Json& values = all["values"];
  check_json_subset(all, {{"site", "mlp_post"}, {"shape", {6, 2, 37}}, {"layers", {0, 1}}});

  const Json selection =
      gpt2.get_json(dump + Arguments{"--layers", "last", "--neurons", "3,35-36", "--positions", "1,last"});
  check_json_subset(selection,
                    {{"shape", {2, 1, 3}}, {"layers", {1}}, {"neurons", {3, 35, 36}}, {"positions", {1, 5}}});
  CHECK(selection["values"][1][0] == Json{values[5][1][3], values[5][1][35], values[5][1][36]});

  const Json top = gpt2.get_json(dump + Arguments{"--top", "2"});
  std::vector<float> row = flatten_numbers(values[4][1]);
  CHECK(row.at(top["indices"][4][1][1]) == top["values"][4][1][1].get<float>());
  std::ranges::sort(row, std::greater());
  CHECK(flatten_numbers(top["values"][4][1]) == std::vector{row[0], row[1]});

  check_json_subset(gpt2.get_json(dump + Arguments{"--decimals", "2"})["values"], values, 0.00501);
  check_json_subset(gpt2.get_json(dump + Arguments{"--site", "attn_pattern"}), {{"shape", {6, 2, 3, 6}}});
  CHECK(gpt2.get_json(dump + Arguments{"--site", "z", "--heads", "0,2"}) ==
        gpt2.get_json(dump + Arguments{"--site", "z", "--neurons", "0-6,14-20"}));
  check_json_subset(gpt2.get_json(dump + Arguments{"--site", "final_norm"}), {{"shape", {6, 1, 21}}});
  check_json_subset(gpt2.get_json(dump + Arguments{"--generate", "3"}), {{"shape", {9, 2, 37}}});

  gpt2.run_checked(dump + Arguments{"-o", "x.npy"});
  const NpyArray array = parse_npy(gpt2.read_file("x.npy"));
  CHECK(contains(array.header, "(6, 2, 37"));
  CHECK(array.values == flatten_numbers(values));
  check_json_subset(Json::parse(gpt2.read_file("x.npy.json")), {{"ids", all["ids"]}, {"shape", all["shape"]}});
}

TEST_CASE("--top keeps every index of a long document", "[cli]") {
  const TinyModel model({.layer_count = 1, .head_count = 1, .hidden_size = 2, .intermediate_size = 3000});
  const CliRunner gpt2(model.path());
  const Arguments dump = {"activations", std::string(330, 'x'), "--top", "3000"};  // 4.6 MB of indices
  const Json indices = gpt2.get_json(dump)["indices"];
  REQUIRE(indices.size() == 330);
  const Json first_and_last = gpt2.get_json(dump + Arguments{"--positions", "0,last"})["indices"];
  CHECK((first_and_last == Json{indices[0], indices[329]}));
}

TEST_CASE("many documents share one .npy, and its index holds their offsets", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const std::string corpus = R"({"text": "Hello the", "id": "first"}
{"text": ""}
{"text": ")" + std::string(150, 'y') +
                             "\"}";
  const Arguments dump = {"activations", "--jsonl", "--layers", "1"};
  const std::vector<Json> records = gpt2.get_records(dump, corpus);
  gpt2.run_checked(dump + Arguments{"-o", "x.npy"}, corpus);

  std::vector<float> concatenated;
  for (const Json& record : records)
    std::ranges::copy(flatten_numbers(record["values"]), std::back_inserter(concatenated));
  const NpyArray array = parse_npy(gpt2.read_file("x.npy"));
  CHECK(contains(array.header, "(152, 1, 37"));
  CHECK(array.values == concatenated);
  check_json_subset(Json::parse(gpt2.read_file("x.npy.json")), Json::parse(R"({"shape": [152, 1, 37], "documents": [
      {"line": 1, "start": 0, "count": 2, "ids": [262, 258], "meta": {"id": "first"}},
      {"line": 2, "start": 2, "count": 0},
      {"line": 3, "start": 2, "count": 150}]})"));
}

TEST_CASE("TSV round-trips exactly, and no CSV cell is a formula", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const std::string text = "\"quoted\" a,b\tNA\n=1+1 +x -y\r@z back\\slash";
  const std::vector<std::string> words = {"\"quoted\"", "a,b", "NA", "=1+1", "+x", "-y", "@z", "back\\slash"};

  const auto table = parse_table(gpt2.get_stdout({"score", text, "--by", "word"}), '\t');
  CHECK(table.at(0) == std::vector<std::string>{"line", "word_index", "word", "surprisal_bits",
                                                "surprisal_corrected_bits", "start", "end"});
  CHECK(get_column(table, "word") == words);
  const Json scored = gpt2.get_json({"score", text, "--by", "word"});
  CHECK(std::stof(get_column(table, "surprisal_bits").at(3)) == scored["words"][3]["surprisal_bits"].get<float>());
  const auto no_bos = parse_table(gpt2.get_stdout({"score", text, "--by", "word", "--no-bos"}), '\t');
  CHECK(get_column(no_bos, "surprisal_bits").at(0).empty());

  std::string concatenated;
  for (const auto& cell : get_column(parse_table(gpt2.get_stdout({"score", text, "--by", "token"}), '\t'), "token"))
    concatenated += cell;
  CHECK(concatenated == text);

  for (const char* by : {"word", "token"}) {
    gpt2.run_checked({"score", text, "--by", by, "-o", "x.csv"});
    for (const std::string& cell : get_column(parse_table(gpt2.read_file("x.csv"), ','), by)) {
      INFO(cell);
      const std::size_t first = cell.find_first_not_of(" \t\r\n");
      CHECK((first == std::string::npos || cell.substr(first) == "-" || cell.find_first_of("=+-@") != first));
    }
  }
}

}  // namespace gpt2::test
