#pragma once

#include "gpt2/component.hpp"
#include "gpt2/engine.hpp"
#include "gpt2/generate.hpp"

namespace gpt2 {

/// How the rows of a document or a word are pooled. Over a document, `mean` and `max` exclude position 0, whose norm is
/// 30 times the others'.
enum class Pool { none, mean, max, last };
constexpr auto get_enum_names(Pool /*any*/) { return make_enum_names("none", "mean", "max", "last"); }

enum class DumpUnit { token, word };
constexpr auto get_enum_names(DumpUnit /*any*/) { return make_enum_names("token", "word"); }

enum class Dtype { float32, float16 };
constexpr auto get_enum_names(Dtype /*any*/) { return make_enum_names("float32", "float16"); }

struct DumpOptions {
  Site site = Site::mlp_post;
  IndexList layers{};
  IndexList neurons{};  ///< Columns of the site.
  IndexList heads{};    ///< Instead of `neurons`, at attn_pattern, q, k, v and z.
  IndexList positions{};
  std::size_t top = 0;  ///< If not 0, keep only this many largest values per token and layer.
  Pool pool = Pool::none;
  SlidingWindow windows{};
  std::optional<GenerateOptions> generate{};  ///< Generate from each document first, and include the new tokens.
  Hooks hooks{};
  ProgressCallback on_progress{};        ///< Within one long document.
  std::vector<Site> additional_sites{};  ///< Dumped from the same forward pass, with the same selection.
  DumpUnit unit = DumpUnit::token;       ///< `word` pools each word or span, by default with Pool::last.
  Dtype dtype = Dtype::float32;          ///< Of Activations and .npy files. A DumpSink always receives floats.

  /// Returns `site`, and then the additional ones.
  [[nodiscard]] std::vector<Site> list_sites() const;
};

/// Sets `neurons` from an index list, or `layers` and `neurons` from neuron names such as "3.631,neuron.3.7".
void select_neurons(std::string_view list, const Config& config, DumpOptions& options);

/// The options of a dump for one site, with defaults and index lists resolved.
struct DumpLayout {
  DumpOptions options;
  std::vector<std::size_t> layers;
  std::vector<std::size_t> neurons;  ///< The heads, at attn_pattern.

  /// [token][layer][neuron or rank], or [query][layer][head][key], for a document of `token_count` tokens
  /// and `word_count` words.
  [[nodiscard]] std::vector<std::size_t> get_shape(std::size_t token_count, std::size_t word_count = 0) const;
  /// Returns the positions that have a row, or that are pooled.
  [[nodiscard]] std::vector<std::size_t> select_positions(std::size_t token_count) const;
};

/// One document's values at one site.
struct Activations {
  std::shared_ptr<const DumpLayout> layout;
  EncodedDocument input;               ///< Its ids include any that were generated.
  std::vector<std::size_t> positions;  ///< Those that have a row, or that were pooled.
  std::vector<std::size_t> shape;
  Array<float> values{};
  Array<std::int32_t> indices{};   ///< With `top`: the neuron of each value.
  std::size_t context_shifts = 0;  ///< Of the generation that preceded the dump.
  /// With DumpUnit::word, one per row. A word inside an earlier word's token has that token. A word with no token, such
  /// as an empty span, has NaN as its values and -1 as its indices.
  std::vector<Word> words{};
  Array<Half> half_values{};  ///< Replaces `values` with Dtype::float16.

  [[nodiscard]] std::size_t get_row_size() const;
  /// Returns `values`, or `half_values` converted to float.
  [[nodiscard]] Array<float> to_float_values() const;
};

/// Receives one document's activations as they are computed, for a dump that is too large to hold.
class DumpSink {
 public:
  virtual ~DumpSink() = default;
  /// `header` has no values. It lives until `end` returns.
  virtual void begin(const Activations& header) = 0;
  /// Receives one or more complete rows. `indices` is empty without `top`.
  virtual void write_rows(std::span<const float> values, std::span<const std::int32_t> indices) = 0;
  virtual void end() = 0;
};

/// Dumps activations for documents of any length, holding one forward pass at a time. Documents finish in
/// submission order. If a call throws, unfinished ones are dropped.
class ActivationDumper {
 public:
  ActivationDumper(Engine& engine, const Tokenizer& tokenizer, DumpOptions options);
  ~ActivationDumper();

  /// Encodes and validates a document. `strict` also rejects one that lacks a selected position, which otherwise gets
  /// fewer rows.
  [[nodiscard]] EncodedDocument prepare(Document document, const TextOptions& options = {}, bool strict = true) const;
  /// `sinks` has one for each site. Their rows arrive in turns, and they end in order.
  void submit(EncodedDocument encoded, std::vector<std::shared_ptr<DumpSink>> sinks);
  void submit(EncodedDocument encoded, std::shared_ptr<DumpSink> sink) {
    submit(std::move(encoded), std::vector{std::move(sink)});
  }
  /// Calls `on_done` for each site, in order. Throws if the result would not fit in memory.
  void submit(EncodedDocument encoded, const std::function<void(Activations)>& on_done);
  void drain();

  [[nodiscard]] std::size_t site_count() const { return 1 + layout().options.additional_sites.size(); }
  [[nodiscard]] const DumpLayout& layout(std::size_t site_index = 0) const;
  /// Returns the shape of a document's dump, if generation does not end early.
  [[nodiscard]] std::vector<std::size_t> get_max_shape(const EncodedDocument& encoded,
                                                       std::size_t site_index = 0) const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

/// Returns the activations of one document at one site.
Activations activations(Engine& engine, const Tokenizer& tokenizer, Document document, const DumpOptions& options = {},
                        const TextOptions& encoded = {});

/// The output of one MLP or attention sublayer, including its LayerNorm.
struct SublayerResult {
  Component component;
  std::vector<std::size_t> positions;
  Array<float> values;  ///< [positions, width]
};
/// `residual` is [rows, hidden_size], with any axes of length 1. The selected rows form one sequence. Hooks receive
/// each row's index in `residual` as its position.
SublayerResult run_sublayer(Engine& engine, const Component& component, const Array<float>& residual,
                            const IndexList& positions = {}, const Hooks& hooks = {});

}  // namespace gpt2
