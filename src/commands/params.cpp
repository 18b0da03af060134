#include "commands/command.hpp"

namespace gpt2::commands {
namespace {

class ParamsCommand : public Command {
 public:
  void declare_options(OptionSet& options) override {
    options.add("tensors", list_tensors_, "List every tensor with its shape and type", {.is_python_positional = true});
  }

  void execute(const OptionSet& /*options*/, FrontEnd& front_end) override {
    front_end.write_result([&] {
      const ParameterCounts counts(front_end.get_model());
      return Result{Reporter(create_provenance(front_end)).report_parameters(counts, list_tensors_)};
    });
  }

 private:
  bool list_tensors_ = false;
};

}  // namespace

const CommandInfo kParams = {.name = "params",
                             .summary = "Count the parameters of each layer",
                             .examples = "  gpt2 params\n  gpt2 params -m distilbert/distilgpt2 --tensors",
                             .create = create_command<ParamsCommand>,
                             .needs_tokenizer = false};

}  // namespace gpt2::commands
