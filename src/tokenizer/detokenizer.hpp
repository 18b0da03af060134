#pragma once

#include <span>
#include <string>
#include <string_view>

#include "gpt2/tokenizer.hpp"

namespace gpt2 {

/// Returns the bytes of an incomplete UTF-8 character at the end of `tokens`.
std::string get_incomplete_character(const Tokenizer& tokenizer, std::span<const Token> tokens);

/// Converts token bytes to text incrementally. It buffers incomplete characters and prefixes of stop strings.
class StreamingDetokenizer {
 public:
  /// `stop_strings` must outlive the object. `incomplete_character` is the end of the prompt.
  explicit StreamingDetokenizer(std::span<const std::string> stop_strings = {}, std::string incomplete_character = {})
      : stop_strings_(stop_strings), pending_(std::move(incomplete_character)) {}

  /// Adds a token's bytes, and returns the text that can no longer change.
  std::string push(std::string_view bytes);
  /// Returns the buffered text.
  std::string flush();

  /// Whether a stop string has appeared. The text ends just before it.
  [[nodiscard]] bool is_stopped() const { return is_stopped_; }

 private:
  std::span<const std::string> stop_strings_;
  std::string pending_;
  bool is_stopped_ = false;
};

}  // namespace gpt2
