#pragma once

// Tiny models with known outputs, and reference log-probabilities for any tiny model.

#include "cli/program.hpp"
#include "reference/gpt2.hpp"
#include "support/tiny_model.hpp"

namespace gpt2::test {

using Ids = std::vector<std::int32_t>;

/// Returns the ids of a text to which no merge of the tiny tokenizer applies.
inline Ids to_byte_ids(std::string_view text) {
  Ids ids;
  for (const unsigned char byte : text) ids.push_back(byte);
  return ids;
}

/// Returns the log-probability of each token after the first.
inline std::vector<double> compute_reference_logprobs(const TinyModel& model, const Ids& ids) {
  const reference::Table logits = reference::forward(model, ids).logits;
  std::vector<double> logprobs;
  for (std::size_t i = 1; i < ids.size(); ++i) logprobs.push_back(reference::log_softmax(logits[i - 1])[ids[i]]);
  return logprobs;
}

/// Returns the sum of the log-probabilities from position `first`.
inline double sum_reference_logprobs(const TinyModel& model, const Ids& ids, std::size_t first = 1) {
  const std::vector<double> logprobs = compute_reference_logprobs(model, ids);
  double sum = 0;
  for (std::size_t i = first; i < ids.size(); ++i) sum += logprobs[i - 1];
  return sum;
}

/// A model whose logits are `logit` for `token` and 0 for all others, for any input.
struct ConstantLogitModel : TinyModel {
  explicit ConstantLogitModel(int token, float logit = 30) : TinyModel({.tie_word_embeddings = false}) {
    for (const char* name : {"ln_f.weight", "ln_f.bias", "lm_head.weight"})
      std::ranges::fill(weights.at(name).values, 0);
    weights.at("ln_f.bias").values[0] = 1;
    weights.at("lm_head.weight").values[token * options.hidden_size] = logit;
    save();
  }
};

/// Sets add_prefix_space in both files in which transformers saves it.
inline void add_prefix_space(const std::filesystem::path& directory) {
  Json definition = Json::parse(read_bytes(directory / "tokenizer.json"));
  definition["pre_tokenizer"]["add_prefix_space"] = true;
  write_bytes(directory / "tokenizer.json", definition.dump());
  write_bytes(directory / "tokenizer_config.json", R"({"add_prefix_space": true})");
}

}  // namespace gpt2::test
