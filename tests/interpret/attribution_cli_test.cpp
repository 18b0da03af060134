// Published findings about GPT-2, from the command line alone. PyTorch's values for the same commands are in
// tests/golden, where real_model_test.cpp checks them.

#include <fmt/core.h>

#include <set>

#include "cli/program.hpp"
#include "support/real_model.hpp"
#include "support/tiny_model.hpp"

namespace gpt2::test {
namespace {

using Names = std::set<std::string>;

/// Returns pairs for indirect object identification. The corrupt prompt repeats the other name, which swaps the answer.
std::string create_ioi_pairs() {
  const Arguments names = {"Mary", "John", "Tom", "Anna", "Paul", "Sarah", "David", "Kate", "Mark", "Laura", "Peter"};
  const Arguments clauses = {" went to the store, ", " got to the office, ", " had lunch at the school, "};
  std::string records;
  for (std::size_t i = 0; i < 12; ++i) {
    const std::string& object = names[i % names.size()];
    const std::string& subject = names[(i + 3) % names.size()];
    const auto create_prompt = [&](const std::string& giver) {
      return fmt::format("When {} and {}{}{} gave a drink to", i % 2 == 0 ? object : subject,
                         i % 2 == 0 ? subject : object, clauses[i % clauses.size()], giver);
    };
    const Json record = {{"clean", create_prompt(subject)},
                         {"corrupt", create_prompt(object)},
                         {"target", " " + object},
                         {"versus", " " + subject}};
    records += record.dump() + '\n';
  }
  return records;
}

/// Returns pairs for the greater-than task. Each year is two tokens of two digits.
std::string create_greater_than_pairs() {
  std::string records;
  for (const int year : {1732, 1317, 1457, 1564, 1243, 1671, 1126, 1383}) {
    const auto create_prompt = [&](int start) {
      return fmt::format("The war lasted from the year {} to the year {}", start, year / 100);
    };
    Json record = {{"clean", create_prompt(year)}, {"corrupt", create_prompt(year / 100 * 100 + 1)}};
    for (int end = 0; end < 100; ++end) record[end > year % 100 ? "target" : "versus"] += fmt::format("{:02}", end);
    records += record.dump() + '\n';
  }
  return records;
}

/// Returns the components with the largest effects in the direction of `sign`, as "layer.index".
Names find_top_components(const Json& sweep, std::size_t count, double sign = 1) {
  std::multimap<double, std::string, std::greater<>> ranked;
  for (std::size_t row = 0; row < sweep["layers"].size(); ++row) {
    for (std::size_t index = 0; const double effect : sweep["effect"][row])
      ranked.emplace(sign * effect, fmt::format("{}.{}", sweep["layers"][row].get<int>(), index++));
  }
  Names names;
  for (auto entry = ranked.begin(); names.size() < count; ++entry) names.insert(entry->second);
  return names;
}

}  // namespace

TEST_CASE("gpt2 patch finds the indirect-object circuit of Wang et al.", "[cli][real][experiments]") {
  const auto directory = find_real_model();
  if (!directory) return;
  const CliRunner gpt2(*directory);
  gpt2.write_file("pairs.jsonl", create_ioi_pairs());
  const Arguments paths = {"patch", "-f", "pairs.jsonl", "--over", "heads", "--positions", "last", "--to"};

  const Json direct = gpt2.get_json(paths + Arguments{"logits"});
  CHECK(find_top_components(direct, 3) == Names{"9.9", "9.6", "10.0"});
  CHECK(find_top_components(direct, 2, -1) == Names{"10.7", "11.10"});
  const Json queries = gpt2.get_json(paths + Arguments{"head.9.9.q,head.9.6.q,head.10.0.q"});
  CHECK(find_top_components(queries, 4) == Names{"7.3", "7.9", "8.6", "8.10"});
}

TEST_CASE("gpt2 finds the greater-than circuit of Hanna et al.", "[cli][real][experiments]") {
  const auto directory = find_real_model();
  if (!directory) return;
  const CliRunner gpt2(*directory);
  gpt2.write_file("years.jsonl", create_greater_than_pairs());
  const Arguments years = {"-f", "years.jsonl", "--metric", "prob", "--positions", "last"};

  const Json mlps = gpt2.get_json(Arguments{"patch", "--over", "mlps", "--to", "logits"} + years);
  CHECK(mlps["clean_prob"] > 0.75);
  CHECK(find_top_components(mlps, 4) == Names{"8.0", "9.0", "10.0", "11.0"});
  CHECK(find_top_components(gpt2.get_json(Arguments{"patch", "--over", "heads", "--to", "logits"} + years), 1) ==
        Names{"9.1"});

  const Json neurons = gpt2.get_json(Arguments{"attribute"} + years);
  REQUIRE(neurons["top"].size() == 10);
  for (const std::size_t rank : {0, 1, 2}) CHECK(neurons["top"][rank]["layer"] >= 8);
  CHECK(neurons["together"].back() > 20 * std::abs(neurons["control"]["recovered"].get<double>()));
}

TEST_CASE("gpt2 neuron finds the entropy neurons of Stolfo et al.", "[cli][real][experiments]") {
  const auto directory = find_real_model();
  if (!directory) return;
  // One more than the paper lists: 11.2378 has a similar null-space fraction.
  const Json found = CliRunner(*directory).get_json({"neuron", "--unread", "--top", "7"});
  Names names;
  for (const Json& neuron : found["neurons"]) names.insert(neuron["name"].get<std::string>());
  for (const char* name : {"11.584", "11.1611", "11.2044", "11.2123", "11.2870", "11.2910"})
    CHECK(names.contains(name));
}

TEST_CASE("attribute lists the neurons with the largest measured effects first", "[cli][real][experiments]") {
  const auto directory = find_real_model();
  if (!directory) return;
  const CliRunner gpt2(*directory);
  const Arguments pair = {
      "--clean", "The keys on the table", "--corrupt", "The key on the table", "--target", " are", "--versus", " is"};
  // Their gradients underrate these two. The shares are those of PyTorch hooks.
  check_json_subset(
      gpt2.get_json(Arguments{"attribute"} + pair)["top"],
      {{"0", {{"name", "0.1175"}, {"recovered", 0.95}}}, {"1", {{"name", "2.2830"}, {"recovered", 0.79}}}}, 0.01);

  std::vector<float> effects = flatten_numbers(gpt2.get_json(Arguments{"patch"} + pair)["effect"]);
  std::ranges::sort(effects, std::greater());
  const Json top = gpt2.get_json(Arguments{"attribute", "--over", "layers"} + pair)["top"];
  for (std::size_t rank = 0; rank < 4; ++rank) CHECK(top[rank]["effect"].get<float>() == effects[rank]);
}

TEST_CASE("attribute ranks by measured effect on one pair and on a data set", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  std::string records;
  for (int i = 0, count = GENERATE(1, 9); i < count; ++i)
    records += Json{{"clean", fmt::format("a{}xy", i)}, {"corrupt", fmt::format("b{}xy", i)}}.dump() + '\n';
  const Arguments options = {"--jsonl", "--over", "neurons", "--layers", "0-1", "--target", "k", "--versus", "z"};
  std::vector<float> effects = flatten_numbers(gpt2.get_json(Arguments{"patch"} + options, records)["effect"]);
  std::ranges::sort(effects, std::greater(), [](float effect) { return std::abs(effect); });
  const Json top = gpt2.get_json(Arguments{"attribute"} + options, records)["top"];
  for (std::size_t rank = 0; rank < 3; ++rank) CHECK(top[rank]["effect"].get<float>() == effects[rank]);
}

TEST_CASE("experiments reject records that conflict with each other or with the options", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  gpt2.write_file("mixed.csv", "clean,corrupt,target,versus\nab,cb,x,y\nad,cd,x,\n");
  gpt2.write_file("pair.csv", "clean,corrupt,target,versus\nab,cb,x,y\n");
  gpt2.write_file("corrupted.csv", "clean,corrupted,target,vs\nab,cb,x,y\n");
  gpt2.write_file("other.csv", "clean,other,target\nab,cb,x\n");
  gpt2.write_file("vs.csv", "clean,corrupt,target,vs\nab,cb,x,y\n");
  for (const char* command : {"patch", "attribute", "explain"}) {
    gpt2.check_rejected(1, {command, "-f", "mixed.csv"}, "line 3: some records have 'versus' and some do not");
    gpt2.check_rejected(1, {command, "-f", "pair.csv", "--target", "z"}, "'target' is both an option and a field");
    gpt2.check_rejected(1, {command, "-f", "pair.csv", "--versus", "z"}, "'clean', 'corrupt', 'target', 'versus'");
    gpt2.check_rejected(1, {command, "-f", "vs.csv"}, "no field 'versus'");
  }
  gpt2.check_rejected(1, {"attribute", "-f", "corrupted.csv"}, "'clean', 'corrupted', 'target', 'vs'");
  gpt2.check_rejected(1, {"attribute", "-f", "other.csv"}, "no field 'corrupt'");
  gpt2.check_rejected(1, {"patch", "-f", "pair.csv", "--corrupt", "db"}, "'corrupt' is both an option and a field");
}

TEST_CASE("contrast reports no significance threshold for a set of one document", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  gpt2.write_file("a.txt", "My dog\n");
  gpt2.write_file("b.txt", "One cat\nTwo cats\n");
  const Arguments contrast = {"contrast", "a.txt", "b.txt", "--lines"};
  CHECK(gpt2.get_json(contrast)["chance_separation"].is_null());
  CHECK(contains(gpt2.get_stderr(contrast), "requires at least two documents"));
}

}  // namespace gpt2::test
