#include "commands/command.hpp"

namespace gpt2::commands {
namespace {

class TokenizeCommand : public Command {
 public:
  void declare_options(OptionSet& options) override { input_.declare_options(options); }

  void execute(const OptionSet& /*options*/, FrontEnd& front_end) override {
    Corpus corpus = input_.open(front_end);
    const auto run = front_end.start_run(corpus, {create_provenance(front_end)});
    run->for_each_document(
        [&](Document document) -> DocumentRun::Submit {
          return [&run, encoded = encode(front_end.get_tokenizer(), std::move(document), input_.text)]() mutable {
            const std::size_t token_count = encoded.ids.size();
            run->write_result({run->reporter().report_tokens(std::move(encoded))});
            run->finish_document(token_count);
          };
        },
        [] {});
    run->commit();
  }
};

}  // namespace

const CommandInfo kTokenize = {
    .name = "tokenize",
    .summary = "Convert text to tokens and token ids",
    .examples = "  gpt2 tokenize \"Hello world\"\n  gpt2 tokenize -f corpus.txt --lines -o ids.jsonl",
    .create = create_command<TokenizeCommand>,
    .is_resumable = true,
    .needs_weights = false};

}  // namespace gpt2::commands
