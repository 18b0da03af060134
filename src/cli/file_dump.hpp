#pragma once

#include "cli/output/corpus_run.hpp"
#include "output/dump_spool.hpp"
#include "output/dump_writers.hpp"
#include "output/npy_dump_writer.hpp"

namespace gpt2::cli {

/// Streams an activation dump to JSON, .npy, a table or a terminal summary, and to an HTML report.
class FileDump {
 public:
  using Plan = commands::DocumentRun::DumpPlan;
  /// `html` may be null. Throws if the dump of a corpus would not fit on the disk.
  FileDump(CorpusRun& run, const OutputOptions& options, Output* html, Engine& engine, ActivationDumper& dumper,
           Plan plan);

  commands::DocumentRun::Submit prepare(EncodedDocument document);
  void finish();

 private:
  [[nodiscard]] double estimate_bytes(const EncodedDocument& document) const;
  [[nodiscard]] double estimate_corpus_bytes() const;
  void check_disk_space(double bytes) const;
  void submit(EncodedDocument document, std::vector<std::shared_ptr<DumpSink>> sinks);
  std::shared_ptr<DumpSink> create_sink(std::size_t site_index, const std::function<void()>& on_end);

  CorpusRun& run_;
  const OutputOptions& options_;
  Output* html_;
  Engine& engine_;
  ActivationDumper& dumper_;
  Plan plan_;
  bool is_summary_;
  bool is_html_only_;
  std::deque<NpyDumpWriter> npy_writers_;  // One per site.
  std::vector<DumpSpool> spools_;
  bool was_interleaved_ = false;  // Whether the previous document was.
  std::vector<EncodedDocument> html_documents_;
  std::size_t html_token_count_ = 0;
};

}  // namespace gpt2::cli
