#include "commands/command.hpp"

namespace gpt2::commands {
namespace {

class LogitsCommand : public Command {
 public:
  void declare_options(OptionSet& options) override {
    input_.declare_options(options);
    declare_sliding_window_options(options, sliding_window_);
    interventions_.declare_options(options, &input_, true);
  }

  void execute(const OptionSet& /*options*/, FrontEnd& front_end) override {
    const Hooks hooks = interventions_.create_hooks(front_end, input_.text);
    Corpus corpus = input_.open(front_end);
    const auto run = front_end.start_run(corpus, {create_provenance(front_end)});
    run->for_each_document(
        [&](Document document) -> DocumentRun::Submit {
          return [&, encoded = encode(front_end.get_tokenizer(), std::move(document), input_.text)] {
            const Array<float> logits = compute_all_logits(front_end.get_engine(), encoded, hooks, sliding_window_);
            run->write_result({Report{[logits] { return std::move(Value().add("logits", logits)); }}});
            run->finish_document(encoded.ids.size());
          };
        },
        [] {});
  }

 private:
  SlidingWindow sliding_window_;
};

}  // namespace

const CommandInfo kLogits = {.name = "logits",
                             .summary = "Compute the logits after each token, as an array of [token, vocabulary]",
                             .create = create_command<LogitsCommand>,
                             .only_in = Interface::python};

}  // namespace gpt2::commands
