#pragma once

#include <deque>

#include "cli/log.hpp"
#include "cli/output/report_writer.hpp"
#include "cli/output/resume.hpp"
#include "util/stopwatch.hpp"

namespace gpt2::cli {

/// Runs a command over the documents of a corpus, shows its progress and saves checkpoints.
///
/// With -o FILE it writes FILE.partial, and records in FILE.partial.state how many bytes are valid, for --resume.
class CorpusRun : public commands::DocumentRun {
 public:
  CorpusRun(commands::FrontEnd& front_end, const Invocation& invocation, Corpus& corpus, commands::RunPlan plan);

  Output& output(std::size_t index = 0) { return outputs_[index]; }
  ReportWriter& writer() { return *writer_; }
  Corpus& corpus() { return corpus_; }
  [[nodiscard]] bool is_resumed() const { return is_resumed_; }

  [[nodiscard]] const Reporter& reporter() const override { return reporter_; }
  std::uint64_t get_seed() override { return state_.seed; }
  std::vector<std::size_t>& get_counters() override { return state_.counters; }
  void restore_checkpoint(const std::function<std::size_t(const Path&)>& restore) override;
  void for_each_document(const std::function<Submit(Document)>& prepare, const std::function<void()>& drain) override;
  ProgressCallback create_document_progress() override;
  void finish_document(std::size_t token_count) override;
  void commit() override;

 protected:
  [[nodiscard]] const Job& job() const { return job_; }
  Output* html() { return html_ ? &*html_ : nullptr; }

 private:
  /// The position in the input after a document that has been submitted.
  struct InputPosition {
    std::size_t document_count;
    std::string checksum;
    double fraction;
    bool is_interleaved;
  };

  void open_resumable_outputs(const std::vector<std::string>& paths);
  /// Does nothing within `min_interval_seconds` of the previous save.
  void save_state(double min_interval_seconds);
  [[nodiscard]] double get_save_interval() const;

  std::optional<Output> html_;  // Declared first, so an invalid path fails before any partial file changes.
  Corpus& corpus_;
  Job job_;
  Reporter reporter_;
  InputCursor input_;
  RunState state_;
  bool is_resumed_ = false;
  std::deque<Output> outputs_;
  std::optional<ResumeStore> store_;  // Declared after outputs_, it removes files while they are still locked.
  std::optional<ReportWriter> writer_;
  std::deque<InputPosition> pending_;
  Stopwatch since_save_;
  double checkpoint_seconds_ = 0;  // The duration of the last RunPlan::save_checkpoint.
  ProgressBar progress_;
  std::size_t token_count_ = 0;
};

}  // namespace gpt2::cli
