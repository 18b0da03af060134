#pragma once

#include <unordered_map>

#include "gpt2/atlas.hpp"

namespace gpt2 {

/// One layer's rows from this forward pass and the end of the previous one, for examples' context activations.
class RecentRows {
 public:
  void add_row(std::size_t line, std::size_t position, const float* row) {
    ++ranges_.try_emplace(line, RowRange{position, rows_.size(), 0}).first->second.count;
    rows_.push_back(row);
    last_ = {line, position};
  }

  /// Copies the available context activations into `example`. Returns whether it is now complete.
  bool fill_context(Example& example, std::size_t neuron) const {
    const auto found = ranges_.find(example.line);
    const std::size_t end = example.position - example.index() + example.ids().size();
    if (found == ranges_.end()) return true;
    const auto [first, first_row, count] = found->second;
    for (std::size_t at = std::max(first, example.position - example.index()); at < std::min(end, first + count); ++at)
      example.context_activations[at + Example::kTokensBefore - example.position] =
          rows_[first_row + at - first][neuron];
    return end <= first + count;
  }

  /// Drops all rows except a copy of the last document's last Example::kTokensBefore rows.
  void keep_last_rows(std::size_t column_count) {
    if (rows_.empty()) return;
    const auto [line, last] = last_;
    const std::size_t count = std::min(Example::kTokensBefore, ranges_[line].count);
    Matrix kept(count, column_count);
    for (std::size_t i = 0; i < count; ++i) std::copy_n(rows_[rows_.size() - count + i], column_count, kept[i].begin());
    kept_rows_ = std::move(kept);
    rows_.clear();
    ranges_.clear();
    for (std::size_t i = 0; i < count; ++i) add_row(line, last + 1 - count + i, kept_rows_[i].data());
  }

 private:
  struct RowRange {
    std::size_t first;
    std::size_t first_row;
    std::size_t count;
  };
  std::vector<const float*> rows_;
  std::unordered_map<std::size_t, RowRange> ranges_;  // Each document's range in `rows_`, by line number.
  std::pair<std::size_t, std::size_t> last_;          // The line and position of the newest row.
  Matrix kept_rows_;
};

}  // namespace gpt2
