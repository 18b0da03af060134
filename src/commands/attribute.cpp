#include "commands/common/experiment_command.hpp"

namespace gpt2::commands {
namespace {

class AttributeCommand : public ExperimentCommand {
 public:
  void declare_options(OptionSet& options) override {
    declare_sweep(options, attribute_);
    options.add("top", attribute_.top_k, "Components to list, by their measured effect",
                {.default_text = "10, or all of up to 48", .max = 10'000});
    options.add("method", attribute_.method, "How effects are estimated",
                {.default_text = "gradient for neurons and heads, else relp"});
    options.add("seed", attribute_.seed, "Selects the random components of the control");
    declare_prompts(options, &attribute_);
  }

 private:
  Result run_experiment(FrontEnd& front_end, const Reporter& reporter, std::vector<TokenizedPair> pairs) override {
    attribute_.edits = interventions_.edits();
    attribute_.on_progress = front_end.create_progress("attributing", "steps");
    AttributionResult result = attribute(front_end.get_engine(), reporter.tokenizer(), std::move(pairs), attribute_);
    return {.report = reporter.report_attribution(std::move(result)), .prefers_text = true};
  }

  AttributeOptions attribute_;
};

}  // namespace

const CommandInfo kAttribute = {
    .name = "attribute",
    .summary = "Attribution patching: find the neurons or heads behind a behavior, and verify them",
    .examples = R"(  gpt2 attribute -f pairs.jsonl --over neurons --top 20
  gpt2 attribute "The Eiffel Tower is in the city of" --target " Paris" --over tokens)",
    .create = create_command<AttributeCommand>,
    .has_html = true};

}  // namespace gpt2::commands
