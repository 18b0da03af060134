#include "commands/common/experiment_command.hpp"

namespace gpt2::commands {
namespace {

class ExplainCommand : public ExperimentCommand {
 public:
  void declare_options(OptionSet& options) override {
    options.add("top", explain_.top_k, "Tokens per logit lens step, and neurons per MLP", kCount);
    options.add("each", includes_per_prompt_, "Add each prompt's own values to the JSON",
                {.required_output = RequiredOutput::json_or_html});
    options.add_flag("every-position", every_position_, std::optional(true), "Apply the logit lens at every position",
                     {.default_text = "for one prompt of up to 64 tokens", .only_in = Interface::python});
    options.add_flag("no-every-position", every_position_, std::optional(false), "Apply it at the last position only",
                     kPythonOnly);
    declare_prompts(options, nullptr);
  }

 private:
  Result run_experiment(FrontEnd& front_end, const Reporter& reporter, std::vector<TokenizedPair> pairs) override {
    constexpr std::size_t kMaxDefaultLensTokens = 64;
    const FrontEnd::HtmlUse html = front_end.get_html_use();
    const bool is_short = html == FrontEnd::HtmlUse::on_demand && pairs[0].clean.ids.size() <= kMaxDefaultLensTokens;
    explain_.lens_at_every_position =
        every_position_.value_or(pairs.size() == 1 && (html == FrontEnd::HtmlUse::requested || is_short));
    explain_.edits = interventions_.edits();
    explain_.on_progress = front_end.create_progress("explaining", "prompts");
    Explanation result = explain(front_end.get_engine(), reporter.tokenizer(), std::move(pairs), explain_);
    return {.report = reporter.report_explanation(std::move(result), includes_per_prompt_), .prefers_text = true};
  }

  ExplainOptions explain_;
  bool includes_per_prompt_ = false;
  std::optional<bool> every_position_;
};

}  // namespace

const CommandInfo kExplain = {
    .name = "explain",
    .summary = "Logit lens and direct logit attribution over layers, heads and neurons",
    .examples = R"(  gpt2 explain "The Eiffel Tower is in the city of" --target " Paris" --versus " London"
  gpt2 explain -f prompts.jsonl)",
    .create = create_command<ExplainCommand>,
    .has_html = true};

}  // namespace gpt2::commands
