#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "gpt2/document.hpp"
#include "gpt2/engine.hpp"
#include "gpt2/sampler.hpp"

namespace gpt2 {

enum class DecodingMode { greedy, sampling, beam_search };

/// When beam search ends: transformers' `early_stopping` values false, true and "never".
enum class EarlyStopping { heuristic, always, never };

/// A key of generation_config.json that changes the output and is not implemented.
struct UnsupportedSetting {
  std::string key;
  std::optional<DecodingMode> mode;  ///< The only mode that it affects, or none for all.
  std::string message;
};

struct GenerateOptions {
  std::size_t max_tokens = 64;
  SamplerOptions sampler{};
  std::uint64_t seed = 0;
  std::vector<std::string> stop{};
  bool ignore_eos = false;
  std::size_t samples = 1;
  std::size_t beams = 1;  ///< Above 1, beam search replaces sampling.
  float length_penalty = 1;
  std::optional<std::size_t> logprobs{};  ///< Record each token's log-probability, and this many top alternatives.
  bool draft = true;                      ///< Whether to use speculative decoding, which does not change the result.
  Hooks hooks{};
  std::size_t min_tokens = 0;      ///< EOS is suppressed until this many tokens have been generated.
  std::vector<std::string> ban{};  ///< The token sequence of each string is never generated.
  /// Polled after every token. Once it returns true, unfinished sequences end as `cancelled`.
  std::function<bool()> is_cancelled{};
  bool scores_prompt = false;  ///< With `logprobs`, record them for the prompt too. Not supported by beam search.
  bool keeps_eos = false;      ///< Whether a completion's ids and log-probabilities include a final special EOS token.

  // These have the names and meanings of generation_config.json.
  std::optional<std::size_t> max_length{};  ///< Includes the prompt. `max_tokens` applies too.
  std::size_t min_length = 0;               ///< Includes the prompt. `min_tokens` applies too.
  std::vector<Tokens> bad_words_ids{};
  Tokens suppress_tokens{};
  Tokens begin_suppress_tokens{};
  EarlyStopping early_stopping = EarlyStopping::heuristic;
  std::vector<UnsupportedSetting> unsupported_settings{};  ///< Validation rejects those that affect `get_mode()`.

  [[nodiscard]] DecodingMode get_mode() const;
  /// Whether the result depends on the seed.
  [[nodiscard]] bool is_random() const { return get_mode() == DecodingMode::sampling; }
  /// Throws UsageError for a value out of range, or for incompatible options.
  void validate() const;
  /// A random seed, or 0 if nothing is sampled, so that identical calls give identical output.
  [[nodiscard]] std::uint64_t create_seed() const;
};

/// Returns the default options with the model's generation_config.json applied, or config.json if that file is absent.
/// `do_sample: false` sets the temperature to 0, and `do_sample: true` makes its default 1.
GenerateOptions load_generation_defaults(const std::filesystem::path& model_path);

enum class FinishReason { length, eos, stop, cancelled };
constexpr auto get_enum_names(FinishReason /*any*/) { return make_enum_names("length", "eos", "stop", "cancelled"); }

struct Completion {
  Tokens ids;  ///< Excludes a final EOS token that is special. Includes the token that completed a stop string.
  /// Excludes the stop string. If the prompt ends inside a UTF-8 character, this starts with the whole character.
  std::string text;
  FinishReason finish = FinishReason::length;
  std::vector<float> logprobs;  ///< Before temperature and penalties.
  std::vector<std::vector<TokenLogprob>> alternatives;
  std::size_t context_shifts = 0;        ///< How often the context was full and its older half was dropped.
  std::vector<float> prompt_logprobs{};  ///< With `scores_prompt`, for each prompt token after the first.
  std::vector<std::vector<TokenLogprob>> prompt_alternatives{};
};

/// Returns a message for each word in `options.ban` that can still be generated after a space.
std::vector<std::string> list_ban_hints(const Tokenizer& tokenizer, const GenerateOptions& options);
/// Returns a message if a stop string ended `completion` before `options.min_tokens`.
std::optional<std::string> get_stop_hint(const GenerateOptions& options, const Completion& completion);

struct Request {
  Tokens prompt;                                                    ///< If empty, generation starts from BOS.
  std::size_t line = 1;                                             ///< Part of the RandomKey.
  std::function<void(std::vector<Completion>& samples)> on_done{};  ///< Called in submission order.
  std::function<void(std::string_view text)> on_text{};             ///< Streams the first sample.
  std::shared_ptr<const IndexList> at{};                            ///< As in Document.
  /// Replaces the generator's options for this request. `hooks` apply to the whole batch, so they must be empty or the
  /// generator's.
  std::optional<GenerateOptions> options{};
  /// Called after each token of each sample, and at its end. While such a request decodes, other prompts are prefilled
  /// in chunks of under 0.1 s.
  std::function<void(std::size_t sample_index, const Completion& so_far, bool is_finished)> on_update{};
  /// If set, an error that only this request causes cancels it, and is passed here instead of being thrown.
  std::function<void(const Error&)> on_error{};
  std::size_t first_sample_index = 0;  ///< Part of the RandomKey, so that samples can be submitted one by one.
};

struct DraftTokenCounts {
  std::size_t proposed = 0;
  std::size_t accepted = 0;
};

/// Generates with continuous batching: running sequences share each forward pass, and a waiting one starts as soon as
/// another finishes. If a callback or a hook throws, the next call continues where that one stopped.
class Generator {
 public:
  Generator(Engine& engine, const Tokenizer& tokenizer, GenerateOptions options);
  ~Generator();

  /// Encodes a prompt. An empty one becomes BOS. One that exceeds the context length is rejected or, with `truncate`,
  /// loses its first tokens.
  [[nodiscard]] EncodedDocument encode_prompt(Document document, const TextOptions& options = {},
                                              bool truncate = false) const;
  /// Adds a request, and runs steps until all its samples have been admitted to the batch.
  void submit(Request request);
  /// Adds a request without running a step.
  void enqueue(Request request);
  /// Whether a sample is waiting for capacity.
  [[nodiscard]] bool is_full() const;
  /// Runs one forward pass. Returns whether any request is unfinished.
  bool step();
  /// Runs steps until all requests are finished.
  void drain();

  [[nodiscard]] DraftTokenCounts get_draft_token_counts() const;

 private:
  class Scheduler;
  std::unique_ptr<Scheduler> scheduler_;
};

/// Generates one completion.
Completion generate(Engine& engine, const Tokenizer& tokenizer, std::string_view prompt,
                    const GenerateOptions& options = {});

}  // namespace gpt2
