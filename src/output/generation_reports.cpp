#include "output/common.hpp"

namespace gpt2 {
namespace {

struct Generation {
  EncodedDocument prompt;
  Value options;
  std::size_t sample_index;
  Completion completion;
  bool has_logprobs;
};

Value serialize_generation(const Reporter& reporter, const Generation& result) {
  const Completion& completion = result.completion;
  Value fields = serialize_result_header(reporter, result.prompt.document);
  fields.add_all(result.options).add("sample", result.sample_index).add("prompt", result.prompt.document.text);
  fields.add("prompt_ids", result.prompt.ids).add("text", completion.text);
  fields.add_all(serialize_tokens(reporter.tokenizer(), completion.ids));
  fields.add("finish", to_string(completion.finish)).add("context_shifts", completion.context_shifts);
  if (!result.has_logprobs) return fields;
  const auto serialize_step = [&](const auto& step) { return serialize_top_tokens(reporter.tokenizer(), step, true); };
  fields.add("logprobs", completion.logprobs);
  return std::move(fields.add("top_logprobs", serialize_list(completion.alternatives, serialize_step)));
}

void emit_generation_table(const Reporter& reporter, const Generation& result, const TableConsumer& consumer) {
  const Document& document = result.prompt.document;
  const Completion& completion = result.completion;
  if (!result.has_logprobs) {
    return emit_row(reporter, document, {"line", "sample", "prompt", "text", "finish"},
                    {document.line, result.sample_index, document.text, completion.text, to_string(completion.finish)},
                    consumer);
  }
  const Tokenizer& tokenizer = reporter.tokenizer();
  const auto build_row = [&](std::size_t i) -> std::vector<Cell> {
    std::string top_tokens;
    for (const auto [token, logprob] : completion.alternatives[i])
      top_tokens += fmt::format("{}{} {:.3f}", top_tokens.empty() ? "" : "  ",
                                quote_as_json(tokenizer.get_token_bytes(token)), logprob);
    const Cell token = make_token_cell(tokenizer.get_token_bytes(completion.ids[i]));
    return {document.line, result.sample_index, i, completion.ids[i], token, completion.logprobs[i], top_tokens};
  };
  const std::vector<std::string> columns = {"line", "sample", "index", "id", "token", "logprob", "likeliest"};
  emit_table(reporter, document, {columns, completion.ids.size(), build_row}, consumer);
}

}  // namespace

Value serialize_generate_options(const GenerateOptions& options) {
  const SamplerOptions& sampler = options.sampler;
  Value sampling;
  sampling.add("max_tokens", options.max_tokens);
  if (options.beams > 1) {
    sampling.add("beams", options.beams).add("length_penalty", options.length_penalty);
  } else {
    sampling.add("temperature", sampler.temperature)
        .add("top_k", sampler.top_k)
        .add("top_p", sampler.top_p)
        .add("min_p", sampler.min_p);
  }
  sampling.add("repetition_penalty", sampler.repetition_penalty).add("no_repeat_ngram", sampler.no_repeat_ngram);
  if (sampler.presence_penalty != 0) sampling.add("presence_penalty", sampler.presence_penalty);
  if (sampler.frequency_penalty != 0) sampling.add("frequency_penalty", sampler.frequency_penalty);
  Value::Members logit_bias;
  for (const auto& [token, bias] : sampler.logit_bias) logit_bias.emplace_back(std::to_string(token), bias);
  if (!logit_bias.empty()) sampling.add("logit_bias", std::move(logit_bias));
  if (sampler.logits_processor) sampling.add("logits_processor", true);
  sampling.add("stop", options.stop).add("ignore_eos", options.ignore_eos);
  if (options.min_tokens > 0) sampling.add("min_tokens", options.min_tokens);
  if (!options.ban.empty()) sampling.add("ban", options.ban);
  if (options.max_length) sampling.add("max_length", *options.max_length);
  if (options.min_length > 0) sampling.add("min_length", options.min_length);
  if (!options.bad_words_ids.empty())
    sampling.add("bad_words_ids", Value::List(options.bad_words_ids.begin(), options.bad_words_ids.end()));
  if (!options.suppress_tokens.empty()) sampling.add("suppress_tokens", options.suppress_tokens);
  if (!options.begin_suppress_tokens.empty()) sampling.add("begin_suppress_tokens", options.begin_suppress_tokens);
  if (options.beams > 1 && options.early_stopping != EarlyStopping::heuristic)
    sampling.add("early_stopping", options.early_stopping == EarlyStopping::always ? Value(true) : Value("never"));
  return std::move(Value().add("seed", options.seed).add("sampling", std::move(sampling)));
}

Report Reporter::report_generation(EncodedDocument prompt, const GenerateOptions& options, std::size_t sample_index,
                                   Completion completion) const {
  const SharedResult result(Generation{std::move(prompt), serialize_generate_options(options), sample_index,
                                       std::move(completion), options.logprobs.has_value()});
  return {.fields = std::bind_front(serialize_generation, *this, result),
          .table = std::bind_front(emit_generation_table, *this, result),
          .text = [result](const TextStyle&) { return result->prompt.document.text + result->completion.text + '\n'; },
          .warnings = list_context_shift_warnings(result->completion.context_shifts)};
}

}  // namespace gpt2
