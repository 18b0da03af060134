#pragma once

#include <array>
#include <functional>

#include "gpt2/tokenizer.hpp"
#include "tokenizer/definition.hpp"

namespace gpt2 {

/// Matches added tokens in a string, leftmost-longest.
class AddedTokenMatcher {
 public:
  void add(const AddedToken& token);

  /// Calls `on_segment` for each segment of `text` in order, with its added token, or null for plain text.
  void split(std::string_view text, SpecialTokens special,
             const std::function<void(ByteRange, const AddedToken*)>& on_segment) const;

 private:
  std::array<std::vector<AddedToken>, 256> tokens_by_first_byte_;  // Each list is sorted by descending length.
  bool is_empty_ = true;
};

}  // namespace gpt2
