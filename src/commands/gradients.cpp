#include "commands/common/experiment_command.hpp"

namespace gpt2::commands {
namespace {

class GradientsCommand : public PromptCommand {
 public:
  void declare_options(OptionSet& options) override {
    options.add("site", gradients_.site, "The activations to differentiate with respect to");
    options.add_indices("layers", gradients_.layers, "layer", "Layers, such as 0,3,5-7 or last");
    options.add("metric", gradients_.metric,
                "The function to differentiate; kl is the divergence that the hooks cause");
    options.begin_group(kGroup);
    declare_targets(options);
    interventions_.declare_options(options, &input_, true);
  }

  void check_option_combination(const OptionSet& options) override { check_targets(options, gradients_.metric); }

  void execute(const OptionSet& /*options*/, FrontEnd& front_end) override {
    gradients_.hooks = interventions_.create_hooks(front_end, input_.text);
    prompts_.metric = gradients_.metric;
    Corpus corpus = open_prompts(front_end);
    std::vector<TokenizedPair> pairs = read_prompts(corpus, front_end);
    const auto run = front_end.start_run(corpus, {create_provenance(front_end)});
    for (Gradients& result :
         compute_gradients(front_end.get_engine(), front_end.get_tokenizer(), std::move(pairs), gradients_)) {
      run->write_result({run->reporter().report_gradients(std::move(result), gradients_)});
      run->finish_document(0);
    }
  }

 private:
  GradientOptions gradients_;
};

}  // namespace

const CommandInfo kGradients = {
    .name = "gradients",
    .summary = "Compute a metric, and its gradient with respect to the activations at a site",
    .create = create_command<GradientsCommand>,
    .only_in = Interface::python};

}  // namespace gpt2::commands
