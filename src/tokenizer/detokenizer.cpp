#include "tokenizer/detokenizer.hpp"

#include <algorithm>
#include <utility>

#include "util/utf8.hpp"

namespace gpt2 {

std::string get_incomplete_character(const Tokenizer& tokenizer, std::span<const Token> tokens) {
  std::string suffix;
  for (const Token token : tokens.last(std::min<std::size_t>(3, tokens.size())))
    suffix += tokenizer.get_token_bytes(token);
  return suffix.substr(suffix.size() - count_incomplete_utf8_bytes(suffix));
}

std::string StreamingDetokenizer::push(std::string_view bytes) {
  if (is_stopped_) return {};
  pending_ += bytes;

  std::size_t first_stop = std::string::npos;
  for (const std::string& stop : stop_strings_) first_stop = std::min(first_stop, pending_.find(stop));
  if (first_stop != std::string::npos) {
    is_stopped_ = true;
    pending_.resize(first_stop);
    return flush();
  }

  const auto may_begin_stop = [&](std::string_view tail) {
    return std::ranges::any_of(stop_strings_, [&](const std::string& stop) { return stop.starts_with(tail); });
  };
  const std::size_t complete_size = pending_.size() - count_incomplete_utf8_bytes(pending_);
  std::size_t emitted_size = 0;
  while (emitted_size < complete_size && !may_begin_stop(std::string_view(pending_).substr(emitted_size)))
    ++emitted_size;
  std::string text = repair_utf8(std::string_view(pending_).substr(0, emitted_size));
  pending_.erase(0, emitted_size);
  return text;
}

std::string StreamingDetokenizer::flush() { return repair_utf8(std::exchange(pending_, {})); }

}  // namespace gpt2
