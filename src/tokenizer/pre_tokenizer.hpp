#pragma once

#include <string_view>

namespace gpt2 {

/// Returns the byte length of the first match of GPT-2's pre-tokenizer pattern in `text`, which must be UTF-8 and not
/// empty. BPE never merges across matches. A regex engine would dominate the tokenizer's run time:
///
///     's|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+
std::size_t match_first_word(std::string_view text);

}  // namespace gpt2
