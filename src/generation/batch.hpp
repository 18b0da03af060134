#pragma once

#include "generation/sequence.hpp"

namespace gpt2 {

enum class ModelRole { target, draft };

/// The inputs of one forward pass, and the tokens that are sampled from its outputs.
class Batch {
 public:
  struct Entry {
    Sequence* sequence;
    std::vector<SampledToken> sampled_tokens;
    std::vector<StepLogprobs> logprobs;  ///< Parallel to `sampled_tokens`.
  };

  /// Adds the next `token_count` uncomputed tokens of `sequence`. Each of the last `output_count` gives a sample.
  void add(Sequence& sequence, std::size_t token_count, std::size_t output_count);
  [[nodiscard]] std::size_t count_tokens() const { return token_count_; }
  /// Runs the forward pass and the LM head, and samples. Returns one entry per call of `add`.
  std::span<const Entry> run(Engine& engine, const Hooks& hooks, ModelRole role = ModelRole::target);

 private:
  struct PromptRow {
    std::size_t row;
    const PromptScorer* scorer;
    std::size_t position;
  };
  /// Scores `prompt_rows_`, and returns the other rows of `hidden`.
  [[nodiscard]] MatrixView score_prompt_rows(Engine& engine, MatrixView hidden) const;

  std::size_t token_count_ = 0;
  std::size_t row_count_ = 0;  // Of the hidden states.
  std::vector<PromptRow> prompt_rows_;
  std::vector<SequenceInput> inputs_;
  std::vector<Entry> entries_;
};

}  // namespace gpt2
