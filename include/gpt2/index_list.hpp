#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace gpt2 {

/// A selection of layers, neurons or positions, written `0,3,5-7`, `last` or `4-last`. Negative indices count from the
/// end: -1 is the last, and `-3--2` the two before it. The default selects all.
class IndexList {
 public:
  IndexList() = default;
  /// `item_name`, such as "layer", is for error messages. Throws UsageError for invalid syntax.
  IndexList(std::string_view text, std::string item_name);
  IndexList(std::span<const std::int64_t> indices, std::string item_name);

  [[nodiscard]] bool selects_all() const { return ranges_.empty(); }
  [[nodiscard]] bool has_negative_index() const;
  [[nodiscard]] const std::string& text() const { return text_; }

  /// `last` is the index that "last" refers to. A range that ends in "last" is unbounded.
  [[nodiscard]] bool contains(std::size_t index, std::size_t last) const;

  /// Returns the selected indices below `item_count`, sorted and unique.
  [[nodiscard]] std::vector<std::size_t> select_below(std::size_t item_count) const;

  /// Like `select_below`, but throws UsageError for an index that is out of range.
  [[nodiscard]] std::vector<std::size_t> resolve(std::size_t item_count) const;

 private:
  struct Range {
    std::int64_t first;
    std::int64_t last;
  };
  std::vector<Range> ranges_;
  std::string text_;
  std::string item_name_;
};

}  // namespace gpt2
