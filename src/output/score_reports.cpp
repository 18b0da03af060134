#include <cmath>
#include <numbers>
#include <utility>

#include "output/common.hpp"
#include "util/fail.hpp"
#include "util/utf8.hpp"

namespace gpt2 {
namespace {

constexpr float kBitsPerNat = std::numbers::log2e_v<float>;

std::optional<float> to_float(std::optional<double> number) {
  return number ? std::optional(static_cast<float>(*number)) : std::nullopt;
}

/// A perplexity beyond the range of float, which may exceed double too, is written as raw JSON.
Value serialize_perplexity(const ScoredText& text) {
  const auto perplexity = to_float(text.perplexity());
  if (!perplexity || std::isfinite(*perplexity)) return perplexity;
  const double exponent = -text.logprob.value_or(0) / static_cast<double>(text.scored_tokens) / std::numbers::ln10;
  return Value::Json{
      fmt::format("{:.7f}e+{:.0f}", std::pow(10, exponent - std::floor(exponent)), std::floor(exponent))};
}

std::vector<std::string> list_word_columns() {
  return {"word_index", "word", "surprisal_bits", "surprisal_corrected_bits", "start", "end"};
}

std::vector<Cell> build_word_cells(const WordScore& word, std::size_t index) {
  return {index, word.word, word.surprisal_bits, word.corrected_bits, word.offsets[0], word.offsets[1]};
}

Value serialize_scores(const Reporter& reporter, const ScoredText& text) {
  const Document& document = text.input.document;
  Value fields = serialize_result_header(reporter, document);
  fields.add("window", text.windows.window).add("stride", text.windows.stride);
  if (!document.prefix.empty()) fields.add("prefix", document.prefix);
  fields.add("context_tokens", text.input.context_token_count)
      .add_all(serialize_tokens(reporter.tokenizer(), text.input.ids));
  fields.add("logprobs", text.scores.logprobs).add("top_ids", text.scores.top_ids);
  fields.add("entropies", text.scores.entropies).add("ranks", text.scores.ranks);
  fields.add("scored_tokens", text.scored_tokens).add("logprob", to_float(text.logprob));
  fields.add("perplexity", serialize_perplexity(text)).add("bits_per_byte", to_float(text.bits_per_byte));
  fields.add("offsets", serialize_offsets(text.input));
  if (!text.words) return fields;
  const std::vector<std::string> columns = list_word_columns();
  Value::List words;
  for (std::size_t i = 0; i < text.words->size(); ++i) {
    Value& word = words.emplace_back(serialize_row(columns, build_word_cells((*text.words)[i], i)));
    if (document.spans.empty()) continue;
    word.add("shares_token", (*text.words)[i].shares_token);
    word.add_all(serialize_location(document.spans[i].line, document.spans[i].meta));
  }
  return std::move(fields.add("words", std::move(words)));
}

void emit_word_table(const Reporter& reporter, const ScoredText& text, const TableConsumer& consumer) {
  const Document& document = text.input.document;
  const bool has_spans = !document.spans.empty();
  const auto build_row = [&](std::size_t i) {
    std::vector<Cell> row = build_word_cells((*text.words)[i], i);
    row.emplace(row.begin(), has_spans ? document.spans[i].line : document.line);
    if (has_spans) row.emplace_back((*text.words)[i].shares_token ? 1 : 0);
    return row;
  };
  std::vector<std::string> columns = list_word_columns();
  columns.emplace(columns.begin(), "line");
  if (has_spans) columns.emplace_back("shares_token");
  emit_table(reporter, document, {columns, text.words ? text.words->size() : 0, build_row, std::identity()}, consumer);
}

void emit_token_table(const Reporter& reporter, const ScoredText& text, const TableConsumer& consumer) {
  const EncodedDocument& input = text.input;
  const auto offsets = input.compute_character_offsets();
  const auto build_row = [&](std::size_t i) -> std::vector<Cell> {
    const Cell token = make_token_cell(reporter.tokenizer().get_token_bytes(input.ids[i]));
    const float surprisal = -text.scores.logprobs[i] * kBitsPerNat;
    const float entropy = text.scores.entropies[i] * kBitsPerNat;
    const Cell rank = text.scores.ranks[i] < 0 ? Cell(NAN) : Cell(text.scores.ranks[i]);
    return {input.document.line, i, input.ids[i], token, surprisal, entropy, rank, offsets[i][0], offsets[i][1]};
  };
  emit_table(reporter, input.document,
             {{"line", "position", "id", "token", "surprisal_bits", "entropy_bits", "rank", "start", "end"},
              input.ids.size(),
              build_row},
             consumer);
}

void emit_score_table(const Reporter& reporter, const ScoredText& text, Reporter::Granularity granularity,
                      const TableConsumer& consumer) {
  if (granularity == Reporter::Granularity::word) return emit_word_table(reporter, text, consumer);
  if (granularity == Reporter::Granularity::token) return emit_token_table(reporter, text, consumer);
  emit_row(reporter, text.input.document, {"line", "tokens", "scored_tokens", "logprob", "perplexity", "bits_per_byte"},
           {text.input.document.line, text.input.ranges.size(), text.scored_tokens, to_float(text.logprob),
            Cell(Cell::Kind::real, serialize_perplexity(text)), to_float(text.bits_per_byte)},
           consumer);
}

/// The text with each token's background colored by its surprisal, and a legend.
std::string format_heatmap(const ScoredText& text) {
  constexpr float kMaxIntensityBits = 20;
  constexpr std::size_t kMaxHeatmapTokens = 2000;
  const std::string_view source = text.input.document.text;
  std::string heatmap;
  std::size_t offset = 0;
  float bits = 0;
  for (std::size_t i = 0; i < std::min(kMaxHeatmapTokens, text.input.ranges.size()); ++i) {
    if (const float logprob = text.scores.logprobs[text.input.context_token_count + i]; !std::isnan(logprob))
      bits -= logprob * kBitsPerNat;
    const std::size_t end = std::max(offset, text.input.ranges[i].end);
    if (end < source.size() && is_continuation_byte(source[end])) continue;  // Color whole characters only.
    const std::string_view segment = source.substr(offset, end - offset);
    heatmap +=
        highlight(true, segment, std::exchange(bits, 0) / kMaxIntensityBits) + (segment.ends_with('\n') ? "\n" : "");
    offset = end;
  }
  heatmap += fmt::format("{}\nsurprisal in bits: ", offset < source.size() ? " ..." : "");
  for (const float level : {0.0F, 4.0F, 8.0F, 12.0F, 16.0F})
    heatmap += highlight(true, fmt::format(" {}+ ", level), (level + 1) / kMaxIntensityBits);
  return heatmap + "\n\n";
}

Value serialize_question(const Reporter& reporter, const ScoredQuestion& question) {
  const auto serialize_choice = [&](const ScoredText& choice) {
    return make_object({{"text", choice.input.document.text}, {"logprob", to_float(choice.logprob)}})
        .add_all(serialize_tokens(reporter.tokenizer(),
                                  std::span(choice.input.ids).subspan(choice.input.context_token_count)));
  };
  const Document& document = question.document;
  Value fields = serialize_result_header(reporter, document);
  if (!document.prefix.empty()) fields.add("prefix", document.prefix);
  fields.add("context_tokens", question.choices[0].input.context_token_count)
      .add("normalize", to_string(question.normalize));
  fields.add("choices", serialize_list(question.choices, serialize_choice)).add("best", question.best_index);
  if (document.answer) fields.add("answer", document.answer).add("correct", question.correct);
  return fields;
}

void emit_question_table(const Reporter& reporter, const ScoredQuestion& question, const TableConsumer& consumer) {
  std::vector<std::string> columns = {"line", "best"};
  std::vector<Cell> row = {question.document.line, question.best_index};
  if (question.correct) {
    columns.emplace_back("correct");
    row.emplace_back(*question.correct ? 1 : 0);
  }
  const std::size_t choice_count = reporter.schema() ? reporter.schema()->max_choice_count : question.choices.size();
  if (question.choices.size() > choice_count)
    fail("line {} has more choices than the pipe's first record; read a file, or write JSON", question.document.line);
  for (std::size_t i = 0; i < choice_count; ++i) {
    columns.push_back(fmt::format("logprob_{}", i));
    row.emplace_back(i < question.choices.size() ? to_float(question.choices[i].logprob) : std::nullopt);
  }
  emit_row(reporter, question.document, columns, row, consumer);
}

}  // namespace

Report Reporter::report_scores(ScoredText scored, Granularity granularity) const {
  const SharedResult text(std::move(scored));
  const LazyTable table = std::bind_front(emit_score_table, *this, text, granularity);
  Report report{std::bind_front(serialize_scores, *this, text), table, [text, table](const TextStyle& style) {
                  return (style.has_color ? format_heatmap(*text) : "") + format_table(table, style);
                }};
  if (granularity == Granularity::word && text->input.document.has_bos.value_or(false))
    report.notes.emplace_back(
        "words are scored after a BOS token (--no-bos omits it); --by token adds none without --bos");
  if (text->words && std::ranges::any_of(*text->words, &WordScore::shares_token)) {
    report.warnings.emplace_back(
        "a token straddles two units; its surprisal counts toward the first, and both have shares_token set");
  }
  report.is_interleaved = text->input.document.is_interleaved;
  return attach_html("score", std::move(report));
}

Report Reporter::report_choices(ScoredQuestion scored) const {
  const SharedResult question(std::move(scored));
  Report report{std::bind_front(serialize_question, *this, question),
                std::bind_front(emit_question_table, *this, question)};
  if (question->is_tie)
    report.warnings.emplace_back("a question's best choices are equally likely, so the first is taken");
  return report;
}

}  // namespace gpt2
