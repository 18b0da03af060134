#include "commands/command.hpp"
#include "util/fail.hpp"

namespace gpt2::commands {
namespace {

class DetokenizeCommand : public Command {
 public:
  void declare_options(OptionSet& options) override {
    input_.corpus.default_field = "ids";
    input_.declare_source(options);
    input_.declare_format(options);
    input_.declare_shard(options);
  }

  void execute(const OptionSet& /*options*/, FrontEnd& front_end) override {
    Corpus corpus = input_.open(front_end);
    const auto run = front_end.start_run(corpus, {create_provenance(front_end)});
    const char* terminator = input_.corpus.raw && !corpus.is_batch() ? "" : "\n";
    run->for_each_document(
        [&](Document document) -> DocumentRun::Submit {
          Tokens ids = document.ids ? *document.ids : parse_ids(document.text);
          const std::size_t token_count = ids.size();
          Result result{run->reporter().report_decoded_text(std::move(document), std::move(ids))};
          if (run->get_text_output().is_allowed) result.text = result.report.text({}) + terminator;
          return [&run, token_count, result = std::move(result)]() mutable {
            run->write_result(std::move(result));
            run->finish_document(token_count);
          };
        },
        [] {});
    run->commit();
  }
};

}  // namespace

const CommandInfo kDetokenize = {
    .name = "detokenize",
    .summary = "Convert token ids to text",
    .examples = "  gpt2 detokenize 15496,995\n  gpt2 tokenize \"Hello world\" --json | gpt2 detokenize --jsonl",
    .create = create_command<DetokenizeCommand>,
    .table = TableOutput::by_file_name,
    .is_resumable = true,
    .needs_weights = false};

}  // namespace gpt2::commands
