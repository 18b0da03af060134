#pragma once

// An atlas holds each neuron's statistics and max-activating examples over a corpus. See docs/formats.md.

#include <filesystem>
#include <functional>
#include <memory>

#include "gpt2/corpus.hpp"
#include "gpt2/engine.hpp"
#include "gpt2/provenance.hpp"

namespace gpt2 {

/// A histogram's bins lie between these edges, with one more bin below the first and one above the last.
inline constexpr std::array kHistogramEdges = {-0.1F, 0.0F, 0.25F, 0.5F, 0.75F, 1.0F,  1.25F, 1.5F,
                                               1.75F, 2.0F, 2.25F, 2.5F, 2.75F, 3.0F,  3.25F, 3.5F,
                                               3.75F, 4.0F, 5.0F,  6.0F, 8.0F,  12.0F, 16.0F};

/// A passage is a token span of one document that holds the context of examples. Many neurons' examples share it.
struct Passage {
  std::size_t line = 0;
  std::size_t start = 0;  ///< The position of its first token.
  Tokens ids;
};

/// One token on which a neuron was active, in its context.
struct Example {
  static constexpr std::size_t kTokensBefore = 12;
  static constexpr std::size_t kTokensAfter = 4;

  float value = 0;
  Token token = 0;
  std::size_t line = 0;
  std::size_t position = 0;
  std::size_t passage_start = 0;
  std::shared_ptr<const Passage> passage;
  /// The neuron's activations from kTokensBefore before the token to kTokensAfter after it. NaN in the oldest atlases.
  std::array<float, kTokensBefore + 1 + kTokensAfter> context_activations{};

  /// The context's token ids, the neuron's activations on them, and the index of `token` among them.
  [[nodiscard]] std::span<const Token> ids() const;
  [[nodiscard]] std::span<const float> activations() const;
  [[nodiscard]] std::size_t index() const { return std::min(position - passage_start, kTokensBefore); }
};

struct NeuronRecord {
  std::size_t active_count = 0;  ///< The number of tokens on which the activation was above 0.
  double mean = 0;
  double variance = 0;
  float max = 0;
  std::vector<Example> examples{};  ///< Max-activating examples, in descending order.
  /// One random example from each interval of lower activations.
  std::vector<Example> random_examples{};
  std::vector<std::size_t> histogram{};  ///< Tokens per bin. Empty in the oldest atlases.

  /// Inserts `example` if it is among the `max_count` largest, and no larger one ends in the same 8 tokens.
  void insert_top_k(Example example, std::size_t max_count);
  /// Inserts `example` if it has the lowest random key of its interval.
  void insert_random_example(Example example);
  /// The random examples below the max-activating ones, in descending order, from distinct documents if possible.
  [[nodiscard]] std::vector<Example> get_lower_examples() const;
};

struct AtlasHeader {
  Provenance provenance{};
  SlidingWindow windows{};
  bool keep_first = false;
  std::size_t layer_count = 0;
  std::size_t neuron_count = 0;
  std::size_t max_examples = 0;  ///< The maximum number of max-activating examples per neuron.
  std::size_t token_count = 0;
  std::vector<std::string> shards{};  ///< "K/N" for each shard that the atlas covers.
  std::string corpus_checksum{};      ///< A checksum of the input that the shards were taken from.

  [[nodiscard]] bool is_missing_shards() const;
};

using WriteCallback = std::function<void(std::string_view bytes)>;

struct Atlas {
  AtlasHeader header;
  std::vector<NeuronRecord> neurons;  ///< One record per neuron, in [layer][neuron] order.

  /// Throws if `model` is not null and the atlas was made from another model.
  static Atlas read(const std::filesystem::path& path, const Model* model = nullptr);
  /// Serializes the atlas in chunks.
  void write(const WriteCallback& write) const;
  /// Writes the file atomically.
  void save(const std::filesystem::path& path) const;

  /// The fraction of a layer's activations that were not above 0.
  [[nodiscard]] float compute_sparsity(std::size_t layer) const;
  /// Adds other shards of the same corpus, scanned with the same model and options.
  void merge(const Atlas& other);
};

/// Mean ablation: sets the `values` of each `ablate_mean` edit from an atlas of `model`.
void compute_ablation_means(std::vector<Edit>& edits, const Model& model, const std::filesystem::path& atlas);

struct ScanOptions {
  SlidingWindow windows{};
  std::size_t max_examples = 8;
  bool keep_first = false;  ///< Whether to include each window's first position, whose activations are outliers.
  std::shared_ptr<Edits> edits{};
  ProgressCallback on_progress{};  ///< Reports progress within a long document, after each forward pass.
};

/// Builds an atlas in one pass over a corpus, in constant memory.
class Scanner {
 public:
  /// `provenance` goes into the atlas, with the fingerprints added.
  Scanner(Engine& engine, const Tokenizer& tokenizer, Provenance provenance, const ScanOptions& options = {});
  ~Scanner();

  /// Encodes and validates a document.
  [[nodiscard]] EncodedDocument prepare(Document document) const;
  /// Queues a document for scanning. Each document must have a distinct `line`.
  void submit(EncodedDocument encoded, std::function<void()> on_done = {});
  void drain();

  /// Writes a checkpoint. Call it between forward passes: from a callback, or after a call that did not throw.
  void save(const WriteCallback& write) const;
  /// Reads a checkpoint that starts after `skipped_line_count` lines, and returns the number of finished documents.
  /// Submit the others again; a partly scanned one continues where it stopped.
  std::size_t restore(const std::filesystem::path& path, std::size_t skipped_line_count = 0);

  /// Returns the atlas and invalidates the scanner. If `corpus` is a shard, the atlas is mergeable with other shards.
  Atlas finish(const Corpus* corpus = nullptr);

 private:
  class StatsAccumulator;
  std::unique_ptr<StatsAccumulator> accumulator_;
};

}  // namespace gpt2
