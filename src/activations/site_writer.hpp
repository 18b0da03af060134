#pragma once

#include "gpt2/activations.hpp"

namespace gpt2 {

/// Returns the floats that a forward pass records per token and layer: the selected values or, if the layout has `top`
/// and no pooling, the largest of them followed by the bit patterns of their int32 neuron indices.
std::size_t count_recorded_floats(const DumpLayout& layout, std::size_t token_count);
/// Records one token's activations at one layer.
void record_row(const DumpLayout& layout, const Config& config, std::span<const float> row, std::span<float> out);

/// Turns the recorded rows of one document and site into the rows of its dump: it selects positions, pools, and passes
/// the result to a sink.
class SiteWriter {
 public:
  SiteWriter(Activations header, std::shared_ptr<DumpSink> sink) : header_(std::move(header)), sink_(std::move(sink)) {}

  /// `rows` has a row for each position from `first_position` on. Positions arrive in order.
  void add_rows(std::size_t first_position, MatrixView rows);
  void finish();

 private:
  [[nodiscard]] const DumpOptions& options() const { return header_.layout->options; }
  void add_to_pool(std::span<const float> row);
  void add_to_words(std::size_t position, std::span<const float> row);
  void append_pooled_row();
  void write_rows(std::span<const float> rows);

  Activations header_;
  std::shared_ptr<DumpSink> sink_;
  bool has_begun_ = false;
  std::vector<double> pooled_;
  std::size_t pooled_count_ = 0;
  std::size_t next_word_ = 0;
  std::vector<float> pending_rows_;
};

}  // namespace gpt2
