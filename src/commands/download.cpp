#include "commands/command.hpp"
#include "util/utf8.hpp"

namespace gpt2::commands {
namespace {

class DownloadCommand : public Command {
 public:
  void declare_options(OptionSet& options) override {
    options.add("id", model_id_, "The Hub id, as for --model", {.is_positional = true});
  }

  void check_option_combination(const OptionSet& options) override { options.exclude("id", {"model"}); }

  void execute(const OptionSet& /*options*/, FrontEnd& front_end) override {
    ModelOptions& model = front_end.get_model_options();
    model.names.model = model_id_.value_or(model.names.model);
    model.hub.refresh = true;
    front_end.write_result([&] {
      const ModelFiles& files = front_end.get_model_files();
      const std::string path = !files.adapter.empty() && model.names.adapter.empty() ? files.adapter : files.checkpoint;
      const Value fields = create_provenance(front_end).serialize_header().add("path", path);
      const Report report{
          .fields = [fields]() -> const Value& { return fields; },
          .text = [path](const TextStyle& /*style*/) { return escape_control_characters(path) + '\n'; }};
      return Result{.report = report, .prefers_text = true};
    });
  }

 private:
  std::optional<std::string> model_id_;
};

}  // namespace

const CommandInfo kDownload = {.name = "download",
                               .summary = "Download a model into the Hugging Face cache, or update it",
                               .examples = "  gpt2 download\n  gpt2 download distilbert/distilgpt2",
                               .create = create_command<DownloadCommand>,
                               .only_in = Interface::cli,
                               .table = TableOutput::never};

}  // namespace gpt2::commands
