#include "cli/output/corpus_run.hpp"

#include <fcntl.h>

#include <algorithm>

#include "util/fail.hpp"

namespace gpt2::cli {

CorpusRun::CorpusRun(commands::FrontEnd& front_end, const Invocation& invocation, Corpus& corpus,
                     commands::RunPlan plan)
    : html_(invocation.output.open_html()),
      corpus_(corpus),
      job_{front_end, invocation, std::move(plan),
           invocation.output.is_table() ? std::optional(corpus.infer_schema()) : std::nullopt},
      reporter_(job_.plan.provenance, front_end.get_tokenizer(), job_.table_schema),
      input_(corpus),
      state_(job_.create_state()) {
  const OutputOptions& options = invocation.output;
  const DumpOptions* dump = job_.plan.dump;
  if (dump != nullptr && !dump->additional_sites.empty() && options.is_table())
    fail<UsageError>("a table holds one site, since its columns are the site's; write several sites to .npy or JSON");
  options.check_inputs_not_overwritten(invocation.options, dump);
  const std::vector<std::string> paths = options.list_paths(dump);
  const bool is_file = !options.path.empty() && options.path != "-" && !is_stream(paths[0]);
  if (is_file && (corpus.is_batch() || job_.plan.save_checkpoint)) {
    open_resumable_outputs(paths);
  } else {
    if (options.resume) fail<UsageError>("--resume requires -o FILE and batch input: a table, --lines or --jsonl");
    for (const std::string& path : paths) outputs_.emplace_back(path);
  }
  writer_.emplace(output(), options.is_json, state_.column_limit);
}

void CorpusRun::open_resumable_outputs(const std::vector<std::string>& paths) {
  const std::vector<PartialRun>& runs = store_.emplace(paths).runs();
  for (const PartialRun& run : runs) {
    if (run.state) input_.watch_position(*run.state);
  }
  state_.output_sizes.resize(paths.size());
  const PartialRun* selected = nullptr;
  if (job_.invocation.output.resume) {
    // An active partial run means that a run without --resume was started to replace the output.
    const bool has_active_run = !runs.empty() && runs[0].suffix.empty() && runs[0].has_progress();
    if (!has_active_run && std::filesystem::exists(paths[0])) check_existing_outputs(job_, paths, corpus_);
    selected = select_run_to_resume(job_, *store_, input_, state_);
    job_.add_fingerprints(state_.provenance);
  }
  is_resumed_ = selected != nullptr;
  std::vector<File> files = store_->activate_run(selected);
  for (std::size_t i = 0; i < paths.size(); ++i)
    outputs_.emplace_back(paths[i], std::move(files[i]), state_.output_sizes[i]);
}

void CorpusRun::restore_checkpoint(const std::function<std::size_t(const Path&)>& restore) {
  if (!is_resumed_) return;
  // The checkpoint may cover more documents than had been reported as finished.
  const std::size_t covered_count = std::max(restore(store_->get_state_path()), state_.finished_count);
  state_.finished_count += input_.drop_unfinished(covered_count - state_.finished_count);
}

void CorpusRun::for_each_document(const std::function<Submit(Document)>& prepare,
                                  const std::function<void()>& drain) try {
  for (std::size_t submitted_count = state_.finished_count;;) {
    if (input_.would_block()) {  // A slow pipe gets its results before the next read.
      drain();
      save_state(5 * checkpoint_seconds_);
      ProgressBar::clear();  // Otherwise terminal input is echoed on the progress line.
    }
    Submit submit;
    try {
      std::optional<Document> document = input_.read_document();
      if (!document) break;
      const bool is_interleaved = document->is_interleaved;
      corpus_.run_with_location(document->line, [&] { submit = prepare(std::move(*document)); });
      pending_.push_back(
          {++submitted_count, store_ ? input_.get_checksum() : "", corpus_.get_progress(), is_interleaved});
    } catch (const Error&) {
      if (!corpus_.is_batch()) throw;
      drain();
      save_state(0);
      throw;
    }
    submit();
  }
  drain();
  writer_->flush_buffered_rows();
  for (Output& destination : outputs_) destination.flush();
  ProgressBar::clear();
} catch (const ResumeError&) {
  throw;
} catch (const Error& error) {
  if (!store_ || !std::filesystem::exists(store_->get_state_path())) throw;
  fail("{}. Partial output saved to {}; fix the error and add --resume", error.what(),
       store_->get_partial_path().string());
}

void CorpusRun::finish_document(std::size_t token_count) {
  const InputPosition position = std::move(pending_.front());
  pending_.pop_front();
  token_count_ += token_count;
  if (position.is_interleaved) return;  // Its rows are buffered, or written among those of later documents.
  state_.read_count = state_.finished_count = position.document_count;
  state_.input_checksum = position.checksum;
  for (std::size_t i = 0; i < state_.output_sizes.size(); ++i) state_.output_sizes[i] = outputs_[i].size();
  save_state(output().is_terminal() ? 0 : get_save_interval());
  if (corpus_.is_batch()) {
    progress_.update(fmt::format("{} documents", state_.finished_count), position.fraction,
                     static_cast<double>(token_count_), "tokens");
  }
}

ProgressCallback CorpusRun::create_document_progress() {
  const ProgressCallback bar = corpus_.is_batch() ? ProgressCallback() : create_progress_callback("reading", "tokens");
  return [this, bar](std::size_t done_count, std::size_t total_count) {
    if (bar) bar(done_count, total_count);
    if (job_.plan.save_checkpoint) save_state(get_save_interval());
  };
}

/// Checkpoints are limited to about 4% of the run time. Saving only the RunState has negligible cost.
double CorpusRun::get_save_interval() const { return job_.plan.save_checkpoint ? 2 + 25 * checkpoint_seconds_ : 0.1; }

void CorpusRun::save_state(double min_interval_seconds) {
  if (since_save_.elapsed_seconds() < min_interval_seconds) return;
  for (Output& destination : outputs_) destination.flush();
  since_save_.restart();
  if (!store_) return;
  job_.add_fingerprints(state_.provenance);
  if (!job_.plan.save_checkpoint) {
    // A kill cannot tear one small in-place write. The parser ignores anything after the first line.
    if (state_.finished_count > 0) File(store_->get_state_path(), O_WRONLY | O_CREAT).write(state_.to_json());
    return;
  }
  RunState state = state_;
  if (!pending_.empty() || input_.has_unfinished_documents()) {  // They are partly in the checkpoint.
    state.read_count = input_.read_count();
    state.input_checksum = input_.get_checksum();
  }
  if (state.read_count == 0) return;
  AtomicFile file(store_->get_state_path());
  file.file().write(state.to_json());
  job_.plan.save_checkpoint([&](std::string_view bytes) { file.file().write(bytes); });
  file.commit();
  checkpoint_seconds_ = since_save_.elapsed_seconds();
  since_save_.restart();
}

void CorpusRun::commit() {
  if (html_) html_->commit();
  for (Output& destination : outputs_) destination.flush();  // A full disk must fail before any file is replaced.
  if (store_) {
    // A short run skips hashing the weights, and stores their file identity instead.
    if (job_.invocation.info.needs_weights && state_.provenance.weights_fingerprint.empty())
      state_.provenance.weights_fingerprint = job_.front_end.get_model().file_identity();
    state_.provenance.tokenizer_fingerprint = job_.front_end.get_tokenizer().fingerprint();
    state_.read_count = input_.read_count();
    state_.input_checksum = get_final_checksum(job_, input_, corpus_);
    for (const Output& destination : outputs_) state_.output_identity += get_size_and_mtime(destination.file());
    write_completion_record(output().file(), state_);
    // If the process is killed between two renames, this state lets --resume recognize the files that were moved.
    if (outputs_.size() > 1) File(store_->get_state_path(), O_WRONLY | O_CREAT).write(state_.to_json());
  }
  std::ranges::for_each(outputs_, &Output::prepare_commit);
  for (auto destination = outputs_.rbegin(); destination != outputs_.rend(); ++destination) destination->commit();
  if (!store_) return;
  store_->remove_finished_runs(
      [&](const RunState& saved) { return input_.has_passed(saved) && !job_.find_mismatch(saved); });
}

}  // namespace gpt2::cli
