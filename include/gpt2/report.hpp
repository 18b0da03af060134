#pragma once

// Results as JSON, tables, text and HTML, shared by all front ends.

#include "gpt2/activations.hpp"
#include "gpt2/contrast.hpp"
#include "gpt2/corpus.hpp"
#include "gpt2/experiment.hpp"
#include "gpt2/neuron.hpp"
#include "gpt2/parameters.hpp"
#include "gpt2/predict.hpp"
#include "gpt2/score.hpp"
#include "gpt2/table.hpp"
#include "gpt2/value.hpp"

namespace gpt2 {

struct TextStyle {
  bool has_color = false;
  std::size_t max_width = 0;  ///< The maximum line width in terminal columns; 0 is no limit.
};

/// Returns the profiles of `neurons` in `layer`. It is an HTML report's only access to the model.
using NeuronProfileProvider =
    std::function<std::vector<NeuronProfile>(std::size_t layer, std::span<const std::size_t> neurons)>;
/// `engine` must outlive the result.
NeuronProfileProvider create_neuron_profile_provider(Engine& engine);

/// One result in each output format. A format is built on demand, and is null if the result does not have it.
struct Report {
  std::function<Value()> fields;
  LazyTable table{};
  std::function<std::string(const TextStyle&)> text{};  ///< Formats the result as human-readable text.
  /// A self-contained HTML file. Only the reports of activations and atlases call the provider.
  std::function<std::string(const NeuronProfileProvider&)> html{};
  std::vector<std::string> warnings{};
  std::vector<std::string> notes{};  ///< Footnotes for `table`.
  bool is_interleaved = false;       ///< Whether a later report has rows whose `line` sorts before this one's last.

  /// `text`, or else the aligned table.
  [[nodiscard]] std::string to_text(const TextStyle& style = {}) const;
};

/// Repeats a dump, with one sink from `create_sink` for each document.
using ReplayCallback = std::function<void(const std::function<std::shared_ptr<DumpSink>()>& create_sink)>;

/// Creates the reports of one command. Copies share their state.
class Reporter {
 public:
  /// Tables have the passthrough columns of `schema`, or without it those of their own document.
  explicit Reporter(Provenance provenance, std::optional<Tokenizer> tokenizer = {},
                    std::optional<Corpus::Schema> schema = {});

  /// The members that every result starts with. `has_bos` overrides the provenance's `bos`.
  [[nodiscard]] Value serialize_header(std::optional<bool> has_bos = {}) const;

  [[nodiscard]] Report report_tokens(EncodedDocument encoded) const;
  /// Throws for an id that has no text.
  [[nodiscard]] Report report_decoded_text(Document document, Tokens ids) const;
  [[nodiscard]] Report report_generation(EncodedDocument prompt, const GenerateOptions& options,
                                         std::size_t sample_index, Completion completion) const;
  [[nodiscard]] Report report_prediction(Prediction prediction) const;
  [[nodiscard]] Report report_parameters(const ParameterCounts& counts, bool list_tensors) const;

  enum class Granularity { text, token, word };
  [[nodiscard]] Report report_scores(ScoredText text, Granularity granularity) const;
  [[nodiscard]] Report report_choices(ScoredQuestion question) const;

  [[nodiscard]] Report report_activations(Activations activations) const;
  [[nodiscard]] Report report_sublayer(const SublayerResult& result) const;
  [[nodiscard]] Report report_contrast(const Contrast& result, const std::array<std::string, 2>& names) const;

  /// `includes_per_prompt` adds the per-prompt values.
  [[nodiscard]] Report report_explanation(Explanation result, bool includes_per_prompt = false) const;
  /// With `top_k`, the table and the text list that many components by |effect|, and the JSON gains them as `top`.
  [[nodiscard]] Report report_patching(PatchResult result, std::optional<std::size_t> top_k = {}) const;
  [[nodiscard]] Report report_attribution(AttributionResult result) const;
  [[nodiscard]] Report report_gradients(Gradients result, const GradientOptions& options) const;

  [[nodiscard]] Report report_neuron(const NeuronProfile& profile) const;
  [[nodiscard]] Report report_neurons(const ActivatingNeurons& matches) const;
  [[nodiscard]] Report report_neurons(const RankedNeurons& ranking) const;
  [[nodiscard]] Report report_atlas(const std::shared_ptr<const Atlas>& atlas) const;

  [[nodiscard]] const Tokenizer& tokenizer() const;
  [[nodiscard]] const std::optional<Corpus::Schema>& schema() const { return shared_->schema; }

 private:
  struct SharedState {
    Provenance provenance;
    std::optional<Tokenizer> tokenizer;
    std::optional<Corpus::Schema> schema;
  };
  std::shared_ptr<const SharedState> shared_;
};
constexpr auto get_enum_names(Reporter::Granularity /*any*/) { return make_enum_names("text", "token", "word"); }

/// One HTML report for several documents with `token_count` tokens in total. It holds a bounded subset of the values,
/// so for a large dump it calls `replay` twice: to select them, and to collect them.
std::string render_activations_html(const Reporter& reporter, const NeuronProfileProvider& get_profile,
                                    std::size_t token_count, const ReplayCallback& replay);
std::string render_activations_html(const Reporter& reporter, const NeuronProfileProvider& get_profile,
                                    std::span<const Activations> documents);

}  // namespace gpt2
