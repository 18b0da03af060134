// The scan and neuron commands, on tiny models.

#include <numeric>

#include "cli/program.hpp"
#include "cli/texts.hpp"
#include "support/catch.hpp"
#include "support/tiny_model.hpp"

namespace gpt2::test {
namespace {

constexpr std::size_t kLayerCount = 2;
constexpr std::size_t kNeuronCount = 37;

/// Returns lines of seeded random letters. Some exceed the context length.
std::string create_corpus() {
  std::mt19937 random(3);
  std::string text;
  for (std::size_t line = 0; line < 12; ++line) {
    for (std::size_t i = 0; i < 1 + line * line; ++i) text += static_cast<char>('A' + random() % 58);
    text += '\n';
  }
  return text;
}

/// Computes a neuron's atlas record from a dump. Each example is [id, value, line, position].
Json compute_expected_record(const std::vector<Json>& dump, std::size_t layer, std::size_t neuron, std::size_t first) {
  std::vector<Json> examples;
  std::vector<double> values;
  for (const Json& document : dump) {
    for (std::size_t position = first; position < document["ids"].size(); ++position) {
      values.push_back(document["values"][position][layer][neuron]);
      examples.push_back(
          {{"0", document["ids"][position]}, {"1", values.back()}, {"2", document["line"]}, {"3", position}});
    }
  }
  const auto count = static_cast<double>(values.size());
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
  double variance = 0;
  for (const double value : values) variance += (value - mean) * (value - mean) / count;
  std::ranges::stable_sort(examples, std::greater(), [](const Json& example) { return example["1"].get<double>(); });
  examples.resize(3);
  return {{"layer", layer},
          {"neuron", neuron},
          {"fired", std::ranges::count_if(values, [](double value) { return value > 0; })},
          {"mean", mean},
          {"variance", variance},
          {"max", std::ranges::max(values)},
          {"examples", examples}};
}

}  // namespace

TEST_CASE("scan matches the statistics and examples of an activation dump", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const std::vector<Json> dump = gpt2.get_records({"activations", "--lines"}, create_corpus());
  for (const std::size_t first : {1, 0}) {
    const Arguments scan = Arguments{"scan", "--lines", "--examples", "3"} + Arguments(1 - first, "--keep-first");
    const std::vector<Json> atlas = gpt2.get_records(scan, create_corpus());
    for (std::size_t i = 0; i < kLayerCount * kNeuronCount; ++i) {
      INFO("neuron " << i << ", from position " << first);
      check_json_subset(atlas.at(1 + i), compute_expected_record(dump, i / kNeuronCount, i % kNeuronCount, first),
                        1e-5);
    }
  }
}

TEST_CASE("merged shards equal one scan", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const std::string text =
      create_corpus() + create_corpus().substr(0, 200);  // Includes duplicate lines, which fall in other shards.
  for (const std::string shard : {"1", "2", "3", "4", "5"}) {
    gpt2.run_checked({"scan", "--lines", "--shard", shard + "/5", "-o", shard}, text);
  }
  std::vector<Json> single_scan = gpt2.get_records({"scan", "--lines"}, text);
  single_scan.at(0).erase("shards");
  check_json_subset(gpt2.get_records({"scan", "--merge", "3", "1", "5", "2", "4"}), single_scan, 1e-5);

  gpt2.write_file("copy", gpt2.read_file("1"));
  gpt2.check_rejected(1, {"scan", "--merge", "1", "copy", "-o", "out"}, "twice");
  gpt2.run_checked({"scan", "--lines", "--bos", "-o", "other"}, text);
  gpt2.check_rejected(1, {"scan", "--merge", "1", "other", "-o", "out"}, "different");

  // Atlases that overlap, or that come from different inputs.
  gpt2.run_checked({"scan", "--lines", "-o", "whole"}, text);
  gpt2.run_checked({"scan", "--lines", "--shard", "2/5", "-o", "foreign"}, "Hello the\n" + text);
  gpt2.run_checked({"scan", "--lines", "--shard", "1/2", "-o", "half"}, text);
  for (const char* name : {"whole", "foreign"}) gpt2.check_rejected(1, {"scan", "--merge", "1", name}, "one corpus");
  gpt2.check_rejected(1, {"scan", "--merge", "1", "half"}, "overlap");
}

TEST_CASE("neuron rejects an atlas that is truncated or from another model", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  gpt2.run_checked({"scan", "--lines", "-o", "atlas"}, create_corpus());
  const Json top_example = gpt2.get_json({"neuron", "1.5", "--atlas", "atlas"})["examples"].at(0);
  const std::string line = split_lines(create_corpus()).at(top_example["line"].get<std::size_t>() - 1);
  CHECK(gpt2.get_json({"activations", line})["values"][top_example["position"].get<std::size_t>()][1][5] ==
        top_example["activation"]);
  CHECK(contains(line, top_example["before"].get<std::string>() + top_example["token"].get<std::string>()));

  const TinyModel other({.seed = 2});
  gpt2.check_rejected(1, {"neuron", "1.5", "--atlas", "atlas", "-m", other.path()}, "model");
  gpt2.write_file("truncated", gpt2.read_file("atlas").substr(0, 3000));
  gpt2.check_rejected(1, {"neuron", "1.5", "--atlas", "truncated"}, "truncated");
}

TEST_CASE("--find lists the neurons by their activation on a token", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const std::vector<Json> dump = gpt2.get_records({"activations", "--lines"}, create_corpus());
  std::map<int, std::map<std::size_t, double>> max_activations;  // By token, then by neuron.
  for (std::size_t i = 0; i < kLayerCount * kNeuronCount; ++i) {
    const Json record = compute_expected_record(dump, i / kNeuronCount, i % kNeuronCount, 1);
    for (const Json& example : record["examples"]) max_activations[example["0"]].emplace(i, example["1"]);
  }
  const auto most_frequent =
      std::ranges::max_element(max_activations, {}, [](const auto& token) { return token.second.size(); });
  std::vector<std::pair<std::size_t, double>> ranking(most_frequent->second.begin(), most_frequent->second.end());
  std::ranges::sort(ranking, std::greater(), [](const auto& entry) { return entry.second; });
  constexpr std::size_t kTop = 4;
  REQUIRE(ranking.size() > kTop);

  gpt2.run_checked({"scan", "--lines", "--examples", "3", "-o", "atlas"}, create_corpus());
  const std::string token(1, static_cast<char>(most_frequent->first));
  const Arguments find = {"neuron", "--atlas", "atlas", "--find", token, "--top", std::to_string(kTop)};
  Json neurons;
  Arguments layers;
  Arguments indices;
  for (const auto& [neuron, max_activation] : std::span(ranking).first(kTop)) {
    layers.push_back(std::to_string(neuron / kNeuronCount));
    indices.push_back(std::to_string(neuron % kNeuronCount));
    neurons.push_back({{"name", layers.back() + "." + indices.back()}, {"activation", max_activation}});
  }
  check_json_subset(gpt2.get_json(find)["neurons"], neurons, 1e-5);

  // A table reader parses the name 1.20 as a number equal to 1.2, so layer and index have their own columns.
  const auto table = parse_table(gpt2.get_stdout(find), '\t');
  CHECK(get_column(table, "layer") == layers);
  CHECK(get_column(table, "index") == indices);
}

}  // namespace gpt2::test
