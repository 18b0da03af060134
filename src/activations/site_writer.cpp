#include "activations/site_writer.hpp"

#include <bit>
#include <cmath>
#include <utility>

#include "util/top_k.hpp"

namespace gpt2 {
namespace {

constexpr std::size_t kMaxPendingFloats = std::size_t{1} << 20;

/// With pooling, the top values are selected afterward.
bool selects_top_k_per_token(const DumpOptions& options) { return options.top > 0 && options.pool == Pool::none; }

void write_top_k(std::span<const float> values, const DumpLayout& layout, float* out) {
  for (const std::size_t index : find_top_k_indices(values, layout.options.top)) {
    out[layout.options.top] = std::bit_cast<float>(static_cast<std::int32_t>(layout.neurons[index]));
    *out++ = values[index];
  }
}

}  // namespace

std::size_t count_recorded_floats(const DumpLayout& layout, std::size_t token_count) {
  if (selects_top_k_per_token(layout.options)) return 2 * layout.options.top;
  return layout.neurons.size() * (layout.options.site == Site::attn_pattern ? token_count : 1);
}

void record_row(const DumpLayout& layout, const Config& config, std::span<const float> row, std::span<float> out) {
  if (layout.options.site == Site::attn_pattern) {
    const std::size_t key_count = row.size() / config.head_count;  // The length of the longest sequence in this pass.
    const std::size_t token_count = out.size() / layout.neurons.size();
    std::ranges::fill(out, 0.0F);
    for (std::size_t i = 0; i < layout.neurons.size(); ++i)
      std::copy_n(&row[layout.neurons[i] * key_count], std::min(key_count, token_count), &out[i * token_count]);
    return;
  }
  std::vector<float> selected;
  if (layout.neurons.size() < row.size()) {
    for (const std::size_t neuron : layout.neurons) selected.push_back(row[neuron]);
    row = selected;
  }
  if (selects_top_k_per_token(layout.options)) return write_top_k(row, layout, out.data());
  std::ranges::copy(row, out.begin());
}

void SiteWriter::add_rows(std::size_t first_position, MatrixView rows) {
  const auto begin = std::ranges::lower_bound(header_.positions, first_position);
  const auto end = std::ranges::lower_bound(header_.positions, first_position + rows.row_count);
  if (options().pool == Pool::none && static_cast<std::size_t>(end - begin) == rows.row_count &&
      rows.stride == rows.column_count)
    return write_rows({rows.data, rows.row_count * rows.column_count});  // Without a copy.
  for (const std::size_t position : std::span(begin, end)) {
    const std::span<const float> row = rows[position - first_position];
    if (options().unit == DumpUnit::word) {
      add_to_words(position, row);
    } else if (options().pool != Pool::none) {
      add_to_pool(row);
    } else {
      pending_rows_.insert(pending_rows_.end(), row.begin(), row.end());
    }
    if (pending_rows_.size() >= kMaxPendingFloats) write_rows(pending_rows_);
  }
  write_rows(pending_rows_);
}

void SiteWriter::finish() {
  if (pooled_count_ > 0) append_pooled_row();
  add_to_words(SIZE_MAX, {});  // The words without tokens after the last token.
  write_rows(pending_rows_);
  sink_->end();
}

void SiteWriter::add_to_pool(std::span<const float> row) {
  const bool is_mean = options().pool == Pool::mean;
  if (pooled_count_++ == 0) pooled_.assign(row.size(), is_mean ? 0 : -INFINITY);
  for (std::size_t i = 0; i < row.size(); ++i)
    pooled_[i] = is_mean ? pooled_[i] + row[i] : std::max<double>(pooled_[i], row[i]);
}

/// Adds a token to its word, and appends the row of each word that is complete. Words may share one token.
void SiteWriter::add_to_words(std::size_t position, std::span<const float> row) {
  for (; next_word_ < header_.words.size(); ++next_word_) {
    const Word& word = header_.words[next_word_];
    if (word.token_begin < word.token_end) {
      const std::size_t first_pooled = options().pool == Pool::last ? word.token_end - 1 : word.token_begin;
      if (position >= first_pooled) add_to_pool(row);
      if (position + 1 < word.token_end) return;
    }
    append_pooled_row();
    if (pending_rows_.size() >= kMaxPendingFloats) write_rows(pending_rows_);
  }
}

void SiteWriter::append_pooled_row() {
  const DumpLayout& layout = *header_.layout;
  const std::size_t width = layout.neurons.size();
  const std::size_t top = options().top;
  const double divisor = options().pool == Pool::mean ? static_cast<double>(pooled_count_) : 1;
  std::vector<float> values(width, NAN);
  for (std::size_t layer = 0; layer < layout.layers.size(); ++layer) {
    for (std::size_t i = 0; pooled_count_ > 0 && i < width; ++i)
      values[i] = static_cast<float>(pooled_[layer * width + i] / divisor);
    pending_rows_.insert(pending_rows_.end(), values.data(), values.data() + (top > 0 ? top : width));
    pending_rows_.insert(pending_rows_.end(), top, std::bit_cast<float>(-1));
    if (top > 0 && pooled_count_ > 0)
      write_top_k(values, layout, &*(pending_rows_.end() - static_cast<std::ptrdiff_t>(2 * top)));
  }
  pooled_count_ = 0;
}

/// Clears `pending_rows_`, which `rows` may be.
void SiteWriter::write_rows(std::span<const float> rows) {
  if (!std::exchange(has_begun_, true)) sink_->begin(header_);
  const std::size_t top = options().top;
  std::vector<float> values;
  std::vector<std::int32_t> indices;
  for (std::size_t first = 0; top > 0 && first < rows.size(); first += 2 * top) {
    values.insert(values.end(), &rows[first], &rows[first + top]);
    for (const float index : rows.subspan(first + top, top)) indices.push_back(std::bit_cast<std::int32_t>(index));
  }
  if (!rows.empty()) sink_->write_rows(top > 0 ? values : rows, indices);
  pending_rows_.clear();
}

}  // namespace gpt2
