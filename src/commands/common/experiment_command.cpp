#include "commands/common/experiment_command.hpp"

namespace gpt2::commands {

void PromptCommand::declare_targets(OptionSet& options) {
  options.add("target", prompts_.target, "The token to measure; repeat it for alternatives");
  options.add("versus", prompts_.versus, "The token to compare it with", {.default_text = "the mean of all logits"});
  input_.declare_options(options, false);
}

void PromptCommand::check_targets(const OptionSet& options, Metric metric) {
  if (metric == Metric::kl) options.exclude("metric", {"target", "versus"});
}

Corpus PromptCommand::open_prompts(FrontEnd& front_end) {
  input_.corpus.reads_prompt_pairs = true;
  prompts_.text = input_.text;
  return input_.open(front_end);
}

std::vector<TokenizedPair> PromptCommand::read_prompts(Corpus& corpus, FrontEnd& front_end) const {
  return read_pairs(corpus, front_end.get_model().config(), front_end.get_tokenizer(), prompts_);
}

void ExperimentCommand::declare_sweep(OptionSet& options, SweepOptions& sweep) {
  options.add("over", sweep.over, "The components to sweep; layers and tokens are swept by position");
  options.add("site", sweep.site, "The site to patch in a sweep over layers",
              {.metavar = "resid_pre|resid_mid|resid_post|attn_out|mlp_out", .default_text = "resid_pre"});
  options.add_indices(
      "layers", sweep.layers, "layer", "The layers to sweep",
      {.default_text = "all; to patch neurons, the MLP that recovers most", .alternative_name = "layer"});
  options.add_indices("positions", sweep.positions, "position", "The positions to patch; -1 is the last");
  options.add("metric", sweep.metric, "With a versus token it is a difference; logprob accepts multi-token targets");
}

void ExperimentCommand::declare_prompts(OptionSet& options, const SweepOptions* sweep) {
  sweep_ = sweep;
  options.begin_group(kGroup);
  if (sweep != nullptr) {
    options.add_input("clean", input_.source, OptionType::input, "The prompt that leads to the target");
    options.add("corrupt", prompts_.corrupt, "A prompt of the same token count that does not, for each clean prompt",
                {.is_python_positional = true});
  }
  declare_targets(options);
  interventions_.declare_options(options, &input_);
}

void ExperimentCommand::check_option_combination(const OptionSet& options) {
  options.require("clean", {"corrupt"});
  options.require("corrupt", {"clean", "text", "ids", "file"});
  options.exclude("clean", {"text", "file", "ids", "lines", "jsonl", "table"});
  if (sweep_ != nullptr) check_targets(options, sweep_->metric);
}

void ExperimentCommand::execute(const OptionSet& /*options*/, FrontEnd& front_end) {
  front_end.get_engine();  // The weights are prefaulted while the tokenizer loads.
  const Tokenizer& tokenizer = front_end.get_tokenizer();
  interventions_.create_hooks(front_end, input_.text);
  prompts_.uses_corrupt = sweep_ != nullptr && !input_.corpus.field;
  if (sweep_ != nullptr) prompts_.metric = sweep_->metric;
  Corpus corpus = open_prompts(front_end);
  std::vector<TokenizedPair> pairs = read_prompts(corpus, front_end);
  const Reporter reporter(create_provenance(front_end), tokenizer);
  front_end.write_result([&] { return run_experiment(front_end, reporter, std::move(pairs)); });
}

}  // namespace gpt2::commands
