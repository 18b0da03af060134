#pragma once

#include "cli/log.hpp"
#include "cli/parser.hpp"

namespace gpt2::cli {

/// Loads the model on first use, logs to stderr, and writes results to stdout or files.
class CliFrontEnd : public commands::FrontEnd {
 public:
  explicit CliFrontEnd(Invocation& invocation) : invocation_(invocation) {}

  commands::ModelOptions& get_model_options() override { return invocation_.model; }
  const ModelFiles& get_model_files() override;
  const Model& get_model() override {
    return model_ ? *model_ : model_.emplace(get_model_files(), invocation_.model.engine.thread_count);
  }
  const Tokenizer& get_tokenizer() override;
  Engine& get_engine() override;

  void log(LogLevel level, std::string_view message) override { log_message(level, message); }
  ProgressCallback create_progress(const char* label, const char* unit) override {
    return create_progress_callback(label, unit);
  }
  [[nodiscard]] commands::InputSource get_default_input() const override;
  [[nodiscard]] HtmlUse get_html_use() const override {
    return invocation_.output.html_path.empty() ? HtmlUse::never : HtmlUse::requested;
  }

  void write_result(const std::function<commands::Result()>& compute) override;
  std::unique_ptr<commands::DocumentRun> start_run(Corpus& corpus, commands::RunPlan plan) override;

 private:
  Invocation& invocation_;
  std::optional<ModelFiles> model_files_;
  std::optional<Model> model_;
  std::optional<Tokenizer> tokenizer_;
  std::optional<Engine> engine_;
};

/// Writes an atlas to `output`, and logs its summary.
void write_atlas(const commands::Result& result, Output& output);

}  // namespace gpt2::cli
