#pragma once

#include <sstream>

#include "gpt2/generate.hpp"
#include "support/catch.hpp"
#include "support/numbers.hpp"
#include "support/tiny_model.hpp"

namespace gpt2::test {

using Samples = std::vector<Completion>;

inline const SamplerOptions kGreedy{.temperature = 0};

/// A tiny model with its tokenizer and an engine.
struct EngineFixture {
  explicit EngineFixture(const TinyOptions& options = {}, const EngineOptions& engine_options = {1})
      : tiny_model(options), tokenizer(tiny_model.path()), engine(Model(tiny_model.path()), engine_options) {}

  /// Returns the samples of each prompt. Checks their order, and that the streamed text equals the final text.
  std::vector<Samples> generate_batch(const std::vector<Tokens>& prompts, const GenerateOptions& options,
                                      std::size_t first_line = 1) {
    std::vector<Samples> results;
    std::vector<std::string> streamed(prompts.size());
    Generator generator(engine, tokenizer, options);
    for (std::size_t index = 0; index < prompts.size(); ++index) {
      const auto on_done = [&, index](Samples& samples) {
        REQUIRE(index == results.size());
        REQUIRE(samples.at(0).text == streamed[index]);
        results.push_back(samples);
      };
      generator.submit({prompts[index], first_line + index, on_done,
                        [&, index](std::string_view text) { streamed[index] += text; }});
    }
    generator.drain();
    REQUIRE(results.size() == prompts.size());
    accepted_draft_count += generator.get_draft_token_counts().accepted;
    rejected_draft_count += generator.get_draft_token_counts().proposed - generator.get_draft_token_counts().accepted;
    return results;
  }

  Completion generate_one(const Tokens& prompt, const GenerateOptions& options) {
    return generate_batch({prompt}, options)[0][0];
  }

  TinyModel tiny_model;
  Tokenizer tokenizer;
  Engine engine;
  std::size_t accepted_draft_count = 0;
  std::size_t rejected_draft_count = 0;
};

/// Serializes all members of the completions, with exact floats.
inline std::string serialize_completions(const Samples& samples) {
  std::ostringstream out;
  out << std::hexfloat;
  for (const Completion& sample : samples) {
    for (const Token id : sample.ids) out << id << ' ';
    for (const float logprob : sample.logprobs) out << logprob << ' ';
    for (const auto& alternatives : sample.alternatives) {
      for (const TokenLogprob& top : alternatives) out << top.token << ':' << top.logprob << ' ';
    }
    out << static_cast<int>(sample.finish) << ' ' << sample.context_shifts << ' ' << sample.text << '\n';
  }
  return out.str();
}

}  // namespace gpt2::test
