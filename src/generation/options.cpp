#include <algorithm>
#include <cctype>
#include <cmath>
#include <random>

#include "gpt2/generate.hpp"
#include "util/fail.hpp"

namespace gpt2 {

DecodingMode GenerateOptions::get_mode() const {
  if (beams > 1) return DecodingMode::beam_search;
  return sampler.temperature > 0 ? DecodingMode::sampling : DecodingMode::greedy;
}

void GenerateOptions::validate() const {
  constexpr std::size_t kMaxBeams = 256;
  constexpr std::size_t kMaxSamples = 1'000'000;
  for (const UnsupportedSetting& setting : unsupported_settings) {
    if (!setting.mode || setting.mode == get_mode()) throw Error(setting.message);
  }
  static_cast<void>(Sampler(sampler));
  if (samples == 0 || samples > kMaxSamples) fail<UsageError>("samples must be from 1 to {}", kMaxSamples);
  if (beams == 0 || beams > kMaxBeams) fail<UsageError>("beams must be from 1 to {}", kMaxBeams);
  if (std::ranges::count(stop, "") > 0) fail<UsageError>("a stop string cannot be empty");
  if (std::ranges::count(ban, "") > 0) fail<UsageError>("a banned string cannot be empty");
  if (std::ranges::count(bad_words_ids, Tokens()) > 0) fail<UsageError>("an item of bad_words_ids cannot be empty");
  if (!(std::abs(length_penalty) <= 10)) fail<UsageError>("the length penalty must be from -10 to 10");
  if (beams > 1 && (samples > 1 || !stop.empty())) {
    fail<UsageError>("beam search ({} beams) supports neither several samples nor stop strings; set beams to 1", beams);
  }
}

std::uint64_t GenerateOptions::create_seed() const { return is_random() ? std::random_device()() : 0; }

std::vector<std::string> list_ban_hints(const Tokenizer& tokenizer, const GenerateOptions& options) {
  const auto encode_string = [&](const std::string& text) {
    return tokenizer.encode(text, SpecialTokens::parse, nullptr, TextPart::continuation);
  };
  std::vector<Tokens> banned_sequences(options.ban.size());
  std::ranges::transform(options.ban, banned_sequences.begin(), encode_string);
  std::vector<std::string> hints;
  for (const std::string& text : options.ban) {
    const auto first_byte = static_cast<unsigned char>(text[0]);
    if (first_byte < 0x80 && std::isalnum(first_byte) == 0) continue;
    const Tokens with_space = encode_string(" " + text);
    const auto is_matched = [&](const Tokens& banned) {
      return std::search(with_space.begin(), with_space.end(), banned.begin(), banned.end()) != with_space.end();
    };
    if (std::ranges::none_of(banned_sequences, is_matched))
      hints.push_back(
          fmt::format(R"("{0}" is banned, but " {0}" has different token ids and is allowed; ban both)", text));
  }
  return hints;
}

std::optional<std::string> get_stop_hint(const GenerateOptions& options, const Completion& completion) {
  if (completion.finish != FinishReason::stop || completion.ids.size() >= options.min_tokens) return std::nullopt;
  return fmt::format("a stop string ended a completion before the minimum of {} tokens, which suppresses only EOS",
                     options.min_tokens);
}

}  // namespace gpt2
