#include <numbers>

#include "cli/expected.hpp"
#include "cli/program.hpp"
#include "cli/texts.hpp"
#include "support/catch.hpp"

namespace gpt2::test {

TEST_CASE("bits_per_byte divides by the bytes of the scored tokens", "[cli]") {
  const TinyModel model;
  const CliRunner gpt2(model.path());
  const auto check_metrics = [&](const Arguments& arguments, const Ids& ids, std::size_t first, double bytes) {
    const double nats = -sum_reference_logprobs(model, ids, first);
    check_json_subset(gpt2.get_json(Arguments{"score"} + arguments),
                      {{"ids", ids},
                       {"bits_per_byte", nats / std::numbers::ln2 / bytes},
                       {"perplexity", std::exp(nats / static_cast<double>(ids.size() - first))}},
                      0, 1e-5);
  };
  check_metrics({"Hello the\u00E9"}, {kTinyHello, 258, 267}, 1, 6);
  check_metrics({"Hello the\u00E9", "--bos"}, {kTinyEndOfText, kTinyHello, 258, 267}, 1, 11);
  check_metrics({" the", "--prefix", "Hello!"}, {kTinyHello, '!', 258}, 2, 4);
  check_metrics({"the", "--prefix", "Hello!"}, {kTinyHello, '!', 258}, 2, 4);
  CHECK(gpt2.get_json({"score", "Hello"})["bits_per_byte"].is_null());
}

TEST_CASE("a perplexity beyond the range of a float is written accurately", "[cli]") {
  const float loss = GENERATE(89.0F, 200.0F, 700.0F);
  const ConstantLogitModel model('x', loss);
  const CliRunner gpt2(model.path());
  const std::string lines = "My dog\nxxx\n";
  check_json_subset(gpt2.get_records({"score", "--lines"}, lines),
                    {{{"perplexity", std::exp(double{loss})}}, {{"perplexity", 1.0}}}, 0, 1e-4);
  const auto cells = get_column(parse_table(gpt2.get_stdout({"score", "--lines"}, lines), '\t'), "perplexity");
  check_json_subset(std::stod(cells.at(0)), std::exp(double{loss}), 0, 1e-4);
}

TEST_CASE("a perplexity beyond the range of a double does not stop a corpus", "[cli]") {
  const ConstantLogitModel model('x', 800);
  const auto table = parse_table(CliRunner(model.path()).get_stdout({"score", "--lines"}, "My dog\nxxx\n"), '\t');
  const Arguments perplexities = get_column(table, "perplexity");
  REQUIRE(perplexities.size() == 2);
  CHECK(perplexities[0].starts_with("2.726"));  // e^800 is 2.7264 times 10^347.
  CHECK(perplexities[0].ends_with("e+347"));
  check_json_subset(std::stod(perplexities[1]), 1.0, 1e-4);
}

}  // namespace gpt2::test
