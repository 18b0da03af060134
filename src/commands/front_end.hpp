#pragma once

// What a command needs from its caller. The CLI implements it with files and a terminal, and Python in memory.

#include "commands/common/model_options.hpp"
#include "gpt2/report.hpp"

namespace gpt2::commands {

enum class LogLevel { debug, info, warning };

struct Result {
  Report report;
  bool prefers_text = false;            ///< Whether a pipe gets the report's text instead of its table.
  bool has_heatmap = false;             ///< Whether a color terminal gets the text of a per-document report.
  std::optional<std::string> text{};    ///< Written instead of the report. Requires TextOutput::is_allowed.
  std::optional<Array<float>> array{};  ///< The contents of a .npy output.
  std::shared_ptr<const Atlas> atlas{};
  std::optional<Activations> activations{};
};

struct RunPlan {
  Provenance provenance;
  std::optional<std::uint64_t> explicit_seed{};
  std::uint64_t default_seed = 0;
  /// Serializes the state of a command that writes its output only at the end.
  std::function<void(const WriteCallback&)> save_checkpoint{};
  const DumpOptions* dump = nullptr;  ///< If the command is a dump, whose sites and `top` determine its files.
};

/// One pass of a command over the documents of a corpus. Results are written in input order.
class DocumentRun {
 public:
  using Submit = std::function<void()>;
  /// Writes an activation dump: `prepare` returns the call that submits one document, and `finish` follows the last.
  struct DumpWriter {
    std::function<Submit(EncodedDocument)> prepare;
    std::function<void()> finish = [] {};
  };
  struct DumpPlan {
    TextOptions text;
    std::optional<std::size_t> decimals{};
  };
  struct TextOutput {
    bool is_allowed = false;  ///< Whether the output may be plain text, rather than JSON, a table or objects.
    bool is_terminal = false;
  };
  virtual ~DocumentRun() = default;

  [[nodiscard]] virtual const Reporter& reporter() const = 0;
  /// The explicit seed, else that of the resumed run, else the default one.
  [[nodiscard]] virtual std::uint64_t get_seed() = 0;
  /// The command's running totals, which a resumed run restores.
  virtual std::vector<std::size_t>& get_counters() = 0;
  /// If the run was resumed, `restore` reads the checkpoint and returns the number of documents that it covers.
  virtual void restore_checkpoint(const std::function<std::size_t(const std::filesystem::path&)>& /*restore*/) {}

  /// Calls `prepare` on each document and then the function that it returns, and finally `drain`. An Error from
  /// `prepare` is reported with the document's location.
  virtual void for_each_document(const std::function<Submit(Document)>& prepare,
                                 const std::function<void()>& drain) = 0;
  /// A progress callback for the windows of one long document.
  virtual ProgressCallback create_document_progress() = 0;

  virtual void write_result(Result result) = 0;
  [[nodiscard]] virtual TextOutput get_text_output() { return {}; }
  /// Writes plain text to the output. Requires TextOutput::is_allowed.
  virtual void write_text(std::string_view /*text*/, bool /*flush*/) {}
  virtual DumpWriter create_dump_writer(ActivationDumper& dumper, const DumpPlan& plan) = 0;
  /// Marks the oldest unfinished document as completely written.
  virtual void finish_document(std::size_t token_count) = 0;
  virtual void commit() {}
};

class FrontEnd {
 public:
  enum class HtmlUse { never, on_demand, requested };  ///< `on_demand`: the caller may render HTML later.
  virtual ~FrontEnd() = default;

  // These may load on first use, so that `params` reads no tokenizer and `tokenize` no weights.
  virtual ModelOptions& get_model_options() = 0;
  virtual const ModelFiles& get_model_files() = 0;
  virtual const Model& get_model() = 0;
  virtual const Tokenizer& get_tokenizer() = 0;
  virtual Engine& get_engine() = 0;

  virtual void log(LogLevel level, std::string_view message) = 0;
  virtual ProgressCallback create_progress(const char* label, const char* unit) = 0;
  /// The input of a command that was given none: piped stdin, or std::monostate.
  [[nodiscard]] virtual InputSource get_default_input() const { return {}; }
  [[nodiscard]] virtual HtmlUse get_html_use() const = 0;

  /// Delivers a command's only result. Outputs are opened before `compute` runs, so that a bad path fails early.
  virtual void write_result(const std::function<Result()>& compute) = 0;
  /// `corpus` must outlive the run.
  virtual std::unique_ptr<DocumentRun> start_run(Corpus& corpus, RunPlan plan) = 0;
};

}  // namespace gpt2::commands
