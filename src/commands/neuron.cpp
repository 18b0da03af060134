#include "commands/command.hpp"
#include "util/fail.hpp"

namespace gpt2::commands {
namespace {

class NeuronCommand : public Command {
 public:
  void declare_options(OptionSet& options) override {
    options.add("name", name_, "LAYER.NEURON; without it, the whole atlas", {.is_positional = true});
    options.add("atlas", atlas_, "An atlas from scan, for statistics and examples");
    options.add("find", find_token_, "List the neurons that this token activates most in the atlas");
    options.add("promotes", promoted_token_, "List the neurons whose output weights promote this token most");
    options.add("unread", finds_entropy_neurons_, "List entropy neurons, which write to the LM head's null space");
    options.add_indices("layers", layers_, "layer", "The layers to search by output weights",
                        {.default_text = "all; for entropy neurons, the last"});
    options.add("top", top_k_, "Entries per list", kCount);
  }

  void check_option_combination(const OptionSet& options) override {
    options.exclude("name", {"find", "promotes", "unread"});
    options.exclude("atlas", {"promotes", "unread"});
    options.exclude("promotes", {"unread"});
    options.require("find", {"atlas"});
    options.require("layers", {"promotes", "unread"});
    options.require("top", {"name", "find", "promotes", "unread"});
    if (!name_ && atlas_.empty() && !promoted_token_ && !finds_entropy_neurons_)
      fail<UsageError>("specify a neuron such as 9.652, or {}, {} or {}", options.spell("atlas"),
                       options.spell("promotes"), options.spell("unread"));
  }

  void execute(const OptionSet& /*options*/, FrontEnd& front_end) override {
    const Tokenizer& tokenizer = front_end.get_tokenizer();
    Engine& engine = front_end.get_engine();
    const Reporter reporter(create_provenance(front_end), tokenizer);
    front_end.write_result([&]() -> Result {
      if (finds_entropy_neurons_) return {reporter.report_neurons(find_entropy_neurons(engine, layers_, top_k_))};
      if (promoted_token_)
        return {reporter.report_neurons(
            find_promoting_neurons(engine, tokenizer.encode_single_token(*promoted_token_), layers_, top_k_))};
      if (find_token_)
        return {reporter.report_neurons(
            find_activating_neurons(engine.model(), atlas_, tokenizer.encode_single_token(*find_token_), top_k_))};
      return {
          .report = name_ ? reporter.report_neuron(
                                profile_neuron(engine, parse_component(*name_, engine.config()), top_k_, atlas_))
                          : reporter.report_atlas(std::make_shared<const Atlas>(Atlas::read(atlas_, &engine.model()))),
          .prefers_text = true};
    });
  }

 private:
  std::optional<std::string> name_;
  std::filesystem::path atlas_;
  std::optional<std::string> find_token_;
  std::optional<std::string> promoted_token_;
  bool finds_entropy_neurons_ = false;
  IndexList layers_;
  std::size_t top_k_ = 10;
};

}  // namespace

const CommandInfo kNeuron = {.name = "neuron",
                             .summary = "Show what a neuron promotes and what activates it, or search for neurons",
                             .examples = R"(  gpt2 neuron 9.652 --atlas atlas.jsonl
  gpt2 neuron --atlas atlas.jsonl --find " Paris"
  gpt2 neuron --promotes " Paris"
  gpt2 neuron --atlas atlas.jsonl --html atlas.html)",
                             .create = create_command<NeuronCommand>,
                             .has_html = true};

}  // namespace gpt2::commands
