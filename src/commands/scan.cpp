#include <fmt/format.h>
#include <fmt/ranges.h>

#include "commands/command.hpp"
#include "util/fail.hpp"

namespace gpt2::commands {
namespace {

class ScanCommand : public Command {
 public:
  void declare_options(OptionSet& options) override {
    options.add("examples", scan_.max_examples, "Max-activating examples per neuron", {.min = 1, .max = 64});
    options.add("keep-first", scan_.keep_first, "Include each window's first position, whose activations are outliers");
    options.add("merge", shard_files_, "Merge the atlases of shards", {.repetition = Repetition::variadic});
    input_.declare_options(options);
    declare_sliding_window_options(options, scan_.windows);
    interventions_.declare_options(options, &input_);
  }

  void check_option_combination(const OptionSet& options) override {
    options.exclude("merge", {"resume"});
    for (const Option& option : options.list()) {
      if (option.name != "merge" && option.group != "Model" && option.group != "Output")
        options.exclude("merge", {option.name});
    }
  }

  void execute(const OptionSet& /*options*/, FrontEnd& front_end) override {
    if (!shard_files_.empty()) return merge_shards(front_end);
    Engine& engine = front_end.get_engine();
    interventions_.create_hooks(front_end, input_.text);
    scan_.edits = interventions_.edits();
    const Provenance provenance = create_provenance(front_end);
    Corpus corpus = input_.open(front_end);
    std::optional<Scanner> scanner;
    const auto run = front_end.start_run(
        corpus,
        {.provenance = provenance, .save_checkpoint = [&](const WriteCallback& write) { scanner->save(write); }});
    scan_.on_progress = run->create_document_progress();
    scanner.emplace(engine, front_end.get_tokenizer(), provenance, scan_);
    run->restore_checkpoint([&](const std::filesystem::path& path) { return scanner->restore(path, 1); });
    run->for_each_document(
        [&](Document document) -> DocumentRun::Submit {
          return [&, encoded = scanner->prepare(std::move(document))]() mutable {
            const std::size_t token_count = encoded.ids.size();
            scanner->submit(std::move(encoded), [&run, token_count] { run->finish_document(token_count); });
          };
        },
        [&] { scanner->drain(); });
    run->write_result(create_result(run->reporter(), scanner->finish(&corpus)));
    run->commit();
  }

 private:
  static Result create_result(const Reporter& reporter, Atlas atlas) {
    const auto shared = std::make_shared<const Atlas>(std::move(atlas));
    return {.report = reporter.report_atlas(shared), .atlas = shared};
  }

  void merge_shards(FrontEnd& front_end) const {
    front_end.write_result([&] {
      // Merging needs no model. But an HTML report would show the atlas with the loaded model, so they must match.
      const bool uses_model = front_end.get_html_use() != FrontEnd::HtmlUse::never;
      Atlas atlas = Atlas::read(shard_files_[0], uses_model ? &front_end.get_model() : nullptr);
      for (const auto& file : std::span(shard_files_).subspan(1)) atlas.merge(Atlas::read(file));
      if (atlas.header.is_missing_shards())
        front_end.log(LogLevel::warning,
                      fmt::format("the atlas holds only the shards {}", fmt::join(atlas.header.shards, ", ")));
      return create_result(
          Reporter(create_provenance(front_end), uses_model ? std::optional(front_end.get_tokenizer()) : std::nullopt),
          std::move(atlas));
    });
  }

  ScanOptions scan_;
  std::vector<std::filesystem::path> shard_files_;
};

}  // namespace

const CommandInfo kScan = {.name = "scan",
                           .summary = "Collect each neuron's statistics and max-activating examples in an atlas",
                           .examples = R"(  gpt2 scan -f corpus.txt --lines -o atlas.jsonl
  gpt2 scan --merge part-0.jsonl part-1.jsonl -o atlas.jsonl)",
                           .create = create_command<ScanCommand>,
                           .table = TableOutput::never,
                           .has_atlas = true,
                           .is_resumable = true};

}  // namespace gpt2::commands
