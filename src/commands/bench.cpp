#include "bench/benchmark.hpp"
#include "commands/command.hpp"

namespace gpt2::commands {
namespace {

class BenchCommand : public Command {
 public:
  void declare_options(OptionSet& options) override {
    options.add("cases", bench_.cases,
                "startup, prefill-N, decode-P, batch-N, score-N, choices-N, greedy, sampled, tokenize or quality",
                {.metavar = "NAMES", .repetition = Repetition::comma_separated});
    options.add("repeats", bench_.repeats, "Timed runs per case", {.min = 1, .max = 1000});
    options.add_flag("no-draft", bench_.draft, false, "Disable speculative decoding");
    input_.declare_source(options);
    input_.declare_format(options);
  }

  void check_option_combination(const OptionSet& options) override {
    for (const char* name : {"lines", "jsonl", "table", "field", "quoting", "raw"})
      options.require(name, {"text", "file"});
  }

  void execute(const OptionSet& /*options*/, FrontEnd& front_end) override {
    if (input_.has_source()) {
      Corpus corpus = input_.open(front_end);
      while (auto document = corpus.read_document()) bench_.texts.push_back(std::move(*document));
    }
    const Reporter reporter(create_provenance(front_end), front_end.get_tokenizer());
    front_end.write_result([&] {
      // The result of the quality case is a sentence, which the table has no row for.
      return Result{.report = benchmark(front_end.get_engine(), reporter, front_end.get_model_files(), bench_),
                    .prefers_text = std::ranges::count(bench_.cases, "quality") > 0};
    });
  }

 private:
  BenchmarkOptions bench_;
};

}  // namespace

const CommandInfo kBench = {.name = "bench",
                            .summary = "Measure throughput beside this machine's roofline",
                            .examples = R"(  gpt2 bench
  gpt2 bench --precision int8 --cases prefill-512,decode-0
  gpt2 bench --precision int16 --cases quality -f corpus.txt)",
                            .create = create_command<BenchCommand>};

}  // namespace gpt2::commands
