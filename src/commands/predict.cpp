#include "commands/command.hpp"

namespace gpt2::commands {
namespace {

class PredictCommand : public Command {
 public:
  void declare_options(OptionSet& options) override {
    options.add("top", predict_.top, "List the N most probable tokens", kCount);
    options.add_indices("positions", predict_.positions, "position",
                        "Predict the token after each of these positions; 0-last is all", {.default_text = "last"});
    input_.declare_options(options);
    declare_sliding_window_options(options, predict_.windows);
    interventions_.declare_options(options, &input_, true);
  }

  void execute(const OptionSet& /*options*/, FrontEnd& front_end) override {
    Engine& engine = front_end.get_engine();
    static_cast<void>(predict_.windows.resolve(engine.config()));  // Fails before any output file is created.
    predict_.hooks = interventions_.create_hooks(front_end, input_.text);
    Corpus corpus = input_.open(front_end);
    const auto run = front_end.start_run(corpus, {create_provenance(front_end)});
    predict_.on_progress = run->create_document_progress();
    Predictor predictor(engine, front_end.get_tokenizer(), predict_);
    const auto write_prediction = [&](Prediction prediction) {
      const std::size_t token_count = prediction.input.ids.size();
      run->write_result({run->reporter().report_prediction(std::move(prediction))});
      run->finish_document(token_count);
    };
    run->for_each_document(
        [&](Document document) -> DocumentRun::Submit {
          return [&, encoded = predictor.prepare(std::move(document), input_.text, !corpus.is_batch())]() mutable {
            predictor.submit(std::move(encoded), write_prediction);
          };
        },
        [&] { predictor.drain(); });
    run->commit();
  }

 private:
  PredictOptions predict_;
};

}  // namespace

const CommandInfo kPredict = {.name = "predict",
                              .summary = "List the most probable next tokens",
                              .examples = R"(  gpt2 predict "The Eiffel Tower is in the city of" --top 5
  gpt2 predict -f prompts.txt --lines --positions 0-last -o predictions.tsv)",
                              .create = create_command<PredictCommand>,
                              .is_resumable = true};

}  // namespace gpt2::commands
