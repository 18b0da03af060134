#pragma once

#include "gpt2/generate.hpp"
#include "io/json_reader.hpp"
#include "server/api.hpp"

namespace gpt2::server {

/// A validated request to /v1/completions.
struct CompletionRequest {
  struct Prompt {
    Tokens ids;
    bool has_added_bos;  ///< Such a token has no text in the reply.
  };

  [[nodiscard]] std::size_t count_samples() const { return prompts.size() * options.samples; }

  std::vector<Prompt> prompts;
  GenerateOptions options;       ///< `samples` is best_of.
  std::size_t choice_count = 1;  ///< n
  bool has_logprobs = false;     ///< Whether the reply has them. Ranking for best_of needs them too.
  bool has_token_ids = false;
  bool echoes_prompt = false;
  bool is_streaming = false;
  bool streams_usage = false;
};

/// Applies OpenAI's defaults, not the CLI's or the model's. Throws Error if generation would reject the request.
CompletionRequest parse_completion_request(Json body, const Config& config, const Tokenizer& tokenizer);

}  // namespace gpt2::server
