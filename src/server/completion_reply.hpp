#pragma once

#include "gpt2/value.hpp"
#include "server/completion_request.hpp"
#include "server/job.hpp"
#include "tokenizer/detokenizer.hpp"

namespace gpt2::server {

/// Formats the samples of one request as OpenAI's completion object, or as its server-sent events.
class CompletionReply {
 public:
  /// The arguments must outlive the object.
  CompletionReply(const CompletionRequest& request, const ServedModel& served);

  /// `samples` has one update for each finished sample, in any order.
  std::string format_body(std::vector<SampleUpdate> samples);
  /// Returns the events for `update`, if it has anything to show.
  std::string format_events(const SampleUpdate& update);
  /// Returns the events that end a stream.
  [[nodiscard]] std::string format_final_events() const;

 private:
  struct Choice;
  /// The position in a choice's text, which includes the prompt.
  struct TextCursor {
    StreamingDetokenizer detokenizer;
    std::size_t offset = 0;  // In code points.
    bool has_started = false;

    /// Returns the characters that `token` completes.
    std::string advance(std::string_view token_bytes);
  };

  Choice start_choice(const SampleUpdate& update, std::size_t index);
  void append_token(Choice& choice, Token token, std::optional<float> logprob,
                    std::span<const TokenLogprob> alternatives, std::size_t offset) const;
  void append_delta(Choice& choice, const SampleUpdate& update);
  [[nodiscard]] Value serialize_choice(Choice choice) const;
  [[nodiscard]] std::string serialize_reply(Value::List choices, bool has_usage) const;

  const CompletionRequest& request_;
  const Tokenizer& tokenizer_;
  Value header_;
  std::vector<TextCursor> cursors_;  // One per choice.
  std::size_t completion_token_count_ = 0;
};

inline std::string format_event(const std::string& data) { return "data: " + data + "\n\n"; }

}  // namespace gpt2::server
