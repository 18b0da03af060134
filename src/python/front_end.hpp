#pragma once

#include <set>

#include "commands/command.hpp"
#include "commands/memory_run.hpp"
#include "python/convert.hpp"
#include "python/model_handle.hpp"

namespace gpt2::python {

/// gpt2._core.Report: a command's result, with the state that its lazy formats need.
struct StoredResult : commands::Result {
  std::optional<Reporter> reporter{};
  std::optional<Value> fields{};  ///< Caches report.fields().
};

/// Collects the results and warnings of one call. The overrides run without the GIL.
class PythonFrontEnd : public commands::FrontEnd {
 public:
  /// Unless `on_result` is None, it receives each result at once, and none is collected.
  PythonFrontEnd(ModelHandle& handle, nb::handle progress, nb::handle on_result)
      : handle_(handle), on_result_(on_result) {
    if (progress.is_none()) return;
    on_progress_ = [progress](std::size_t done, std::size_t total) {
      const GilAcquire gil;
      call_python(progress, nb::make_tuple(done, total));
    };
  }

  void run(commands::Command& command, const commands::OptionSet& options, nb::handle poll) {
    EngineSlot& slot = handle_.get_slot();
    const GilRelease no_gil(poll);
    EngineLease lease(handle_, slot);
    lease_ = &lease;
    command.run(options, *this);
  }

  commands::ModelOptions& get_model_options() override { return handle_.options; }
  const ModelFiles& get_model_files() override { return handle_.files; }
  const Model& get_model() override { return *handle_.model; }
  const Tokenizer& get_tokenizer() override { return *handle_.tokenizer; }
  Engine& get_engine() override { return lease_->get_engine(); }

  void log(commands::LogLevel level, std::string_view message) override {
    if (level == commands::LogLevel::warning) warnings.emplace(message);
  }
  ProgressCallback create_progress(const char* /*label*/, const char* /*unit*/) override { return on_progress_; }
  [[nodiscard]] HtmlUse get_html_use() const override { return HtmlUse::on_demand; }
  void write_result(const std::function<commands::Result()>& compute) override { store_result(compute()); }

  std::unique_ptr<commands::DocumentRun> start_run(Corpus& corpus, commands::RunPlan plan) override {
    has_batch_input = corpus.is_batch();
    reporter_.emplace(plan.provenance, get_tokenizer());
    return std::make_unique<PythonRun>(*this, corpus, plan);
  }

  std::vector<StoredResult> results;
  std::set<std::string> warnings;
  bool has_batch_input = false;

 private:
  class PythonRun : public commands::MemoryRun {
   public:
    PythonRun(PythonFrontEnd& front_end, Corpus& corpus, const commands::RunPlan& plan)
        : MemoryRun(corpus, plan, front_end.get_tokenizer(), !front_end.on_result_.is_none()), front_end_(front_end) {}

    ProgressCallback create_document_progress() override {
      return corpus_.is_batch() ? nullptr : front_end_.on_progress_;
    }
    void write_result(commands::Result result) override { front_end_.store_result(std::move(result)); }

    /// A batch reports its number of finished documents, and a total of 0.
    void finish_document(std::size_t /*token_count*/) override {
      if (front_end_.on_progress_ && corpus_.is_batch()) front_end_.on_progress_(++finished_count_, 0);
    }

   private:
    PythonFrontEnd& front_end_;
    std::size_t finished_count_ = 0;
  };

  void store_result(commands::Result result) {
    check_interrupt();
    warnings.insert(result.report.warnings.begin(), result.report.warnings.end());
    if (on_result_.is_none()) return results.push_back({std::move(result), reporter_});
    EngineLease::run_unlocked([&] {
      const GilAcquire gil;
      call_python(on_result_, nb::make_tuple(StoredResult{std::move(result), reporter_}));
    });
  }

  ModelHandle& handle_;
  nb::handle on_result_;
  EngineLease* lease_ = nullptr;
  std::optional<Reporter> reporter_;
  ProgressCallback on_progress_;
};

/// Runs a command without the GIL. `progress`, `poll` and `on_result` may be None. Returns (results, is_batch,
/// warnings).
inline nb::tuple run_command(ModelHandle& handle, std::size_t command_index, const nb::list& option_values,
                             nb::handle progress, nb::handle poll, nb::handle on_result) {
  const commands::CommandInfo& info = *commands::kCommands.at(command_index);
  const auto command = info.create();
  commands::OptionSet options(commands::Interface::python);
  command->declare_options(options);
  assign_options(options, option_values, &handle.model->config());
  command->validate_options(options);

  PythonFrontEnd front_end(handle, progress, on_result);
  front_end.run(*command, options, poll);
  const bool is_batch = (front_end.has_batch_input && !info.has_atlas) ||
                        (front_end.results.size() > 1 && !front_end.results[0].activations);
  return nb::make_tuple(std::move(front_end.results), is_batch,
                        to_python(std::vector(front_end.warnings.begin(), front_end.warnings.end())));
}

}  // namespace gpt2::python
