#pragma once

#include "gpt2/atlas.hpp"
#include "io/json_reader.hpp"
#include "io/line_reader.hpp"
#include "util/mix.hpp"

namespace gpt2 {

/// The state of an unfinished scan, besides its atlas. The sums are stored exactly, so that resuming is bit-exact.
struct ScanProgress {
  std::size_t document_count = 0;
  std::size_t position = 0;  ///< The next position of the first unfinished document.
  std::vector<double> sums{};
  std::vector<double> squares{};
};

void write_atlas(const Atlas& atlas, const ScanProgress* progress, const WriteCallback& write);

/// Reads an atlas file sequentially, and parses only the requested lines.
class AtlasReader {
 public:
  /// Throws if `model` is not null and the atlas was made from another model.
  AtlasReader(const Path& path, const Model* model, std::size_t skipped_line_count = 0);

  [[nodiscard]] const AtlasHeader& header() const { return header_; }

  /// Neurons must be read in order, and before the passages.
  NeuronRecord read_neuron(std::size_t layer, std::size_t index);
  /// Calls `visit(layer, index, record)` for each neuron that may have `token` among its examples.
  void find_token(Token token, const std::function<void(std::size_t, std::size_t, NeuronRecord)>& visit);
  /// Reads the rest of the file, and gives each example its passage.
  void attach_passages(std::span<NeuronRecord> records);
  Atlas read_all();

  ScanProgress progress;  ///< The checkpoint state, with the sums of the neurons read so far.

 private:
  std::string_view read_line(std::size_t line_number);
  NeuronRecord parse_neuron(std::string_view text, std::size_t index);
  [[nodiscard]] std::string format_location() const;

  LineReader reader_;
  std::size_t skipped_line_count_;
  AtlasHeader header_;
  std::size_t passage_count_ = 0;
};

/// Context activations are stored as the top 24 bits of each float in base64, which keeps five significant digits.
constexpr std::string_view kBase64Digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

/// Stratified sampling: each interval between two edges keeps the example with the lowest random key. The key depends
/// only on the line and position, so shards and batches agree.
inline constexpr std::array kSampleIntervalEdges = {0.25F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 5.0F, 8.0F};
inline std::size_t get_sample_interval(float value) {
  return std::ranges::lower_bound(kSampleIntervalEdges, value) - kSampleIntervalEdges.begin();
}
inline std::uint64_t compute_sample_key(std::size_t line, std::size_t position) {
  return mix_hash(mix_hash(0, line), position);
}

}  // namespace gpt2
