#include "commands/common/experiment_command.hpp"
#include "util/fail.hpp"

namespace gpt2::commands {
namespace {

class PatchCommand : public ExperimentCommand {
 public:
  void declare_options(OptionSet& options) override {
    declare_sweep(options, patch_);
    options.add("to", receivers_, "Path patching: patch only the input of logits, mlp.L, or head.L.H.q, .k or .v",
                {.metavar = "LIST", .repetition = Repetition::comma_separated});
    options.add("each", patch_.keeps_per_pair, "Add each pair's own values to the JSON",
                {.required_output = RequiredOutput::json_or_html});
    options.add("top", top_k_, "List the N components with the largest effects, in descending order",
                {.default_text = "all in a table, and 10 in the text", .min = 1, .max = kMaxCount});
    declare_prompts(options, &patch_);
  }

 private:
  Result run_experiment(FrontEnd& front_end, const Reporter& reporter, std::vector<TokenizedPair> pairs) override {
    Engine& engine = front_end.get_engine();
    for (const std::string& name : receivers_) patch_.receivers.push_back(parse_receiver(name, engine.config()));
    patch_.edits = interventions_.edits();
    patch_.on_progress = front_end.create_progress("patching", "patches");
    PatchResult result = patch(engine, reporter.tokenizer(), std::move(pairs), patch_);
    if (patch_.over == SweepAxis::neurons && patch_.layers.selects_all())
      front_end.log(LogLevel::info, fmt::format("swept layer {}, whose MLP recovers most; choose another with --layer",
                                                result.layers[0]));
    return {reporter.report_patching(std::move(result), top_k_)};
  }

  PatchOptions patch_;
  std::vector<std::string> receivers_;
  std::optional<std::size_t> top_k_;
};

}  // namespace

const CommandInfo kPatch = {
    .name = "patch",
    .summary = "Activation patching and path patching between a clean and a corrupt prompt",
    .examples =
        R"(  gpt2 patch --clean "The Eiffel Tower is in the city of" --corrupt "The Colosseum is in the city of" \
      --target " Paris" --versus " Rome" --over heads
  gpt2 patch -f pairs.jsonl --over heads --to head.9.9.q,head.9.6.q)",
    .create = create_command<PatchCommand>,
    .has_html = true};

}  // namespace gpt2::commands
