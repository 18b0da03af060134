#pragma once

#include "gpt2/score.hpp"

namespace gpt2 {

/// Scores the words of `segment_words`.
std::vector<WordScore> score_words(const Tokenizer& tokenizer, const EncodedDocument& encoded, const Scores& scores);

/// The token classes of Scores::BoundaryProbabilities.
bool starts_with_space(const Tokenizer& tokenizer, Token token);
bool starts_with_other_whitespace(const Tokenizer& tokenizer, Token token);
bool is_special_eos(const Tokenizer& tokenizer, Token token);

}  // namespace gpt2
