#include "cli/file_dump.hpp"

#include <utility>

#include "util/fail.hpp"

namespace gpt2::cli {

FileDump::FileDump(CorpusRun& run, const OutputOptions& options, Output* html, Engine& engine, ActivationDumper& dumper,
                   Plan plan)
    : run_(run),
      options_(options),
      html_(html),
      engine_(engine),
      dumper_(dumper),
      plan_(std::move(plan)),
      is_summary_(run.output().is_terminal() && !options.is_json),
      is_html_only_(html != nullptr && options.path.empty() && !options.is_json && !is_summary_),
      spools_(dumper.site_count()) {
  const bool is_batch = run.corpus().is_batch();
  if (!is_html_only_ && !is_summary_ && is_batch && run.corpus().can_rewind() && !run.is_resumed())
    check_disk_space(estimate_corpus_bytes());
  for (std::size_t site = 0, file = 0; options.is_array() && site < dumper.site_count(); ++site) {
    const DumpLayout& layout = dumper.layout(site);
    // In the order of OutputOptions::list_paths.
    const NpyDumpWriter::Files files{run.output(file).writer(), run.output(file + 1).writer(),
                                     layout.options.top > 0 ? &run.output(file + 2).writer() : nullptr};
    npy_writers_.emplace_back(run.reporter(), engine, layout, is_batch, files);
    file += layout.options.top > 0 ? 3 : 2;
  }
}

commands::DocumentRun::Submit FileDump::prepare(EncodedDocument document) {
  if (html_ != nullptr) {
    html_token_count_ += dumper_.get_max_shape(document)[0];
    html_documents_.push_back(document);
  }
  if (is_html_only_) return [this] { run_.finish_document(0); };
  if (!is_summary_ && !run_.corpus().is_batch()) check_disk_space(estimate_bytes(document));
  // An array or a table has its rows in input order. JSON and the summary have one document after another.
  const bool is_interleaved =
      document.document.is_interleaved && !is_summary_ && (options_.is_array() || options_.is_table());
  const bool is_merged = std::exchange(was_interleaved_, is_interleaved) || is_interleaved;
  std::vector<std::shared_ptr<DumpSink>> sinks;
  for (std::size_t site = 0; site < dumper_.site_count(); ++site) {
    sinks.push_back(create_sink(site, [this, site, token_count = document.ids.size()] {
      if (site + 1 == dumper_.site_count()) run_.finish_document(token_count);
    }));
    const bool shares_output = site > 0 && !options_.is_array();
    if (is_merged || shares_output) sinks.back() = spools_[site].defer(sinks.back(), !is_interleaved);
  }
  return [this, document = std::move(document), sinks]() mutable { submit(std::move(document), std::move(sinks)); };
}

void FileDump::submit(EncodedDocument document, std::vector<std::shared_ptr<DumpSink>> sinks) {
  const auto on_warning = [this](const std::string& warning) {
    run_.writer().log_warnings({.fields = {}, .warnings = {warning}});
  };
  sinks[0] = forward_warnings(sinks[0], on_warning);
  dumper_.submit(std::move(document), std::move(sinks));
}

std::shared_ptr<DumpSink> FileDump::create_sink(std::size_t site_index, const std::function<void()>& on_end) {
  if (options_.is_array()) return npy_writers_[site_index].create_sink(on_end);
  if (is_summary_ || options_.is_table())
    return create_table_sink(
        run_.reporter(), is_summary_, [this](const Table& table) { run_.writer().write_table(table); }, on_end);
  return create_json_sink(run_.reporter(), engine_, plan_.decimals ? static_cast<int>(*plan_.decimals) : -1,
                          run_.output().writer(), on_end);
}

void FileDump::finish() {
  std::ranges::for_each(npy_writers_, &NpyDumpWriter::finish);
  if (html_ != nullptr) {
    html_->write(render_activations_html(run_.reporter(), create_neuron_profile_provider(engine_), html_token_count_,
                                         [&](const auto& create_html_sink) {
                                           for (const EncodedDocument& document : html_documents_)
                                             submit(document, {create_html_sink()});
                                           dumper_.drain();
                                         }));
  } else if (is_summary_) {
    log_info("These are the largest activations. For all of them, add -o mlp.json or -o mlp.npy.");
  }
}

/// Exact for .npy. For text it is a slight underestimate, so that a dump that fits is never rejected.
double FileDump::estimate_bytes(const EncodedDocument& document) const {
  double total_bytes = 0;
  for (std::size_t site = 0; site < dumper_.site_count(); ++site) {
    const DumpOptions& dump = dumper_.layout(site).options;
    double bytes = (dump.dtype == Dtype::float16 ? 2 : 4) + (dump.top > 0 ? 4 : 0);
    if (!options_.is_array()) {
      bytes = plan_.decimals ? 2 + static_cast<double>(*plan_.decimals) : 11;
      if (dump.site == Site::attn_pattern) bytes = bytes / 2 + 1;  // Masked weights are written as 0.
    }
    for (const std::size_t length : dumper_.get_max_shape(document, site)) bytes *= static_cast<double>(length);
    total_bytes += bytes;
  }
  return total_bytes;
}

/// Reads the corpus once and rewinds it. Tokenization is a thousand times faster than the forward pass.
double FileDump::estimate_corpus_bytes() const {
  double bytes = 0;
  try {
    while (auto document = run_.corpus().read_document())
      bytes += estimate_bytes(dumper_.prepare(std::move(*document), plan_.text, false));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the run reports an invalid record when it reaches it.
  }
  run_.corpus().rewind();
  return bytes;
}

void FileDump::check_disk_space(double bytes) const {
  const auto format_size = [](double count) {
    return count < 1e10 ? fmt::format("{:.0f} MB", count / 1e6) : fmt::format("{:.0f} GB", count / 1e9);
  };
  if (const auto free = run_.output().file().get_free_space(); free && bytes > static_cast<double>(*free)) {
    fail(
        "the dump would take about {}, but the disk has {} free; choose fewer --layers or --neurons, or use --top or "
        "--pool",
        format_size(bytes), format_size(static_cast<double>(*free)));
  }
  if (bytes > 1e8) log_info(fmt::format("the dump will take about {}", format_size(bytes)));
}

}  // namespace gpt2::cli
