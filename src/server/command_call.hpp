#pragma once

#include "commands/command.hpp"
#include "io/json_reader.hpp"
#include "server/api.hpp"

namespace gpt2::server {

/// One request's call of a command, whose options are the fields of the body.
class CommandCall : private commands::FrontEnd {
 public:
  /// Throws Error for invalid options. `served` must outlive the object.
  CommandCall(const commands::CommandInfo& info, const Json& body, const ServedModel& served);

  /// `engine` may be null if the command does not run the model.
  void run(Engine* engine);
  /// Returns the command's JSON, in an array if the input was a list or there are several results.
  [[nodiscard]] std::string format_reply() const;

 private:
  class LimitedRun;

  commands::ModelOptions& get_model_options() override { return model_options_; }
  const ModelFiles& get_model_files() override { return served_.files; }
  const Model& get_model() override { return served_.model; }
  const Tokenizer& get_tokenizer() override { return served_.tokenizer; }
  Engine& get_engine() override { return *engine_; }

  /// A warning may quote the prompt, so it goes into the reply and not into the log.
  void log(commands::LogLevel level, std::string_view message) override {
    if (level == commands::LogLevel::warning) warnings_.emplace_back(message);
  }
  ProgressCallback create_progress(const char* /*label*/, const char* /*unit*/) override { return nullptr; }
  [[nodiscard]] HtmlUse get_html_use() const override { return HtmlUse::never; }
  void write_result(const std::function<commands::Result()>& compute) override { reports_.push_back(compute().report); }
  std::unique_ptr<commands::DocumentRun> start_run(Corpus& corpus, commands::RunPlan plan) override;

  const ServedModel& served_;
  commands::ModelOptions model_options_ = served_.options;
  std::unique_ptr<commands::Command> command_;
  commands::OptionSet options_{commands::Interface::python};
  Engine* engine_ = nullptr;
  bool is_batch_ = false;
  std::vector<Report> reports_;
  std::vector<std::string> warnings_;
};

}  // namespace gpt2::server
