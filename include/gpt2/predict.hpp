#pragma once

#include <functional>
#include <memory>

#include "gpt2/document.hpp"
#include "gpt2/engine.hpp"

namespace gpt2 {

struct PredictOptions {
  std::size_t top = 10;  ///< Tokens per position. At most the whole vocabulary is listed.
  IndexList positions{"last", "position"};
  SlidingWindow windows{};
  Hooks hooks{};
  ProgressCallback on_progress{};  ///< Progress within one document.
};

/// The most probable next tokens after the selected positions of a document, in descending order of probability.
struct Prediction {
  EncodedDocument input;
  SlidingWindow windows;
  std::vector<std::size_t> positions;  ///< Indices of `input.ids`, in ascending order.
  Array<Token> ids;                    ///< [position, rank]
  Array<float> logprobs;               ///< [position, rank]
};

/// Predicts for documents of any length in batched forward passes, with prefix caching. The LM head runs only at the
/// selected positions. `on_done` callbacks run in submission order. If a call throws, unfinished documents are dropped.
class Predictor {
 public:
  Predictor(Engine& engine, const Tokenizer& tokenizer, const PredictOptions& options = {});
  ~Predictor();

  /// Tokenizes and validates a document for `submit`. An empty one becomes BOS. A selected position past its end is
  /// rejected if `is_strict`, and otherwise skipped.
  [[nodiscard]] EncodedDocument prepare(Document document, const TextOptions& options = {},
                                        bool is_strict = true) const;
  void submit(EncodedDocument encoded, std::function<void(Prediction)> on_done);
  void drain();

 private:
  class Batch;
  std::unique_ptr<Batch> batch_;
};

/// Predicts for one text.
Prediction predict(Engine& engine, const Tokenizer& tokenizer, std::string_view text,
                   const PredictOptions& options = {});

}  // namespace gpt2
