#include <algorithm>

#include "cli/file_dump.hpp"
#include "cli/front_end.hpp"

namespace gpt2::cli {
namespace {

/// Formats each document's result for stdout or the output files. CorpusRun makes the run resumable.
class FileRun : public CorpusRun {
 public:
  using CorpusRun::CorpusRun;

  void write_result(commands::Result result) override {
    if (html() != nullptr)
      html()->write(result.report.html(create_neuron_profile_provider(job().front_end.get_engine())));
    if (result.atlas) return write_atlas(result, output());
    if (result.text) {
      output().write_text(*result.text);
    } else if (result.has_heatmap && !options_.is_json && output().supports_color()) {
      output().write(result.report.text({true, output().file().get_terminal_width()}));
      std::ranges::for_each(result.report.notes, log_info);
    } else {
      return writer().write_report(result.report);
    }
    writer().log_warnings(result.report);
  }

  TextOutput get_text_output() override {
    return {!options_.is_json && !options_.has_table_extension(), output().is_terminal()};
  }

  void write_text(std::string_view text, bool flush) override {
    output().write_text(text);
    if (flush) output().flush();
  }

  DumpWriter create_dump_writer(ActivationDumper& dumper, const DumpPlan& plan) override {
    const auto dump = std::make_shared<FileDump>(*this, options_, html(), job().front_end.get_engine(), dumper, plan);
    return {[dump](EncodedDocument document) { return dump->prepare(std::move(document)); },
            [dump] { dump->finish(); }};
  }

 private:
  const OutputOptions& options_ = job().invocation.output;
};

}  // namespace

std::unique_ptr<commands::DocumentRun> CliFrontEnd::start_run(Corpus& corpus, commands::RunPlan plan) {
  return std::make_unique<FileRun>(*this, invocation_, corpus, std::move(plan));
}

}  // namespace gpt2::cli
