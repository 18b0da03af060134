#include "commands/command.hpp"
#include "util/fail.hpp"

namespace gpt2::commands {
namespace {

class ScoreCommand : public Command {
 public:
  void declare_options(OptionSet& options) override {
    CorpusOptions& corpus = input_.corpus;
    options.add("by", granularity_, "What each table row describes");
    input_.declare_grouping(options);
    options.add("prefix", corpus.prefix, "Context that is not scored");
    options.add("prefix-field", corpus.prefix_field, "The field with each record's context", {.metavar = "NAME"});
    options.add_flag("no-bos", input_.text.bos, BosPolicy::never,
                     "Never prepend the BOS token, even when scoring words");
    options.add("context-tokens", context_token_counts_, "For each document, the number of leading unscored tokens",
                kPythonOnly);
    options.begin_group("Multiple choice");
    options.add("choices", corpus.choices,
                "The fields to compare, or one that holds a list; after a literal text, the choices themselves",
                kFieldList);
    options.add("answer", corpus.answer, "The field with the correct choice, or one label for all records",
                {.metavar = "NAME"});
    options.add("answer-type", corpus.answer_type,
                "Whether a numeric label is zero-based, one-based or a choice's text");
    options.add("normalize", score_.normalize, "Divide each choice's log-probability by its length");
    input_.declare_options(options);
    declare_sliding_window_options(options, score_.windows);
    interventions_.declare_options(options, &input_, true);
  }

  void check_option_combination(const OptionSet& options) override {
    options.exclude("no-bos", {"bos"});
    const bool has_prefix = options.is_set("prefix") || options.is_set("prefix-field") || options.is_set("text");
    if (!has_prefix) options.exclude("no-bos", {"choices"});  // Each choice's first token would be unscored.
    options.exclude("prefix", {"prefix-field"});
    options.exclude("choices", {"by", "field", "html", "context-tokens"});
    options.require("normalize", {"choices"});
    options.require("answer", {"choices"});
    options.require("answer-type", {"answer"});
    options.require("join", {"prefix", "prefix-field", "group", "choices"});
    resolve_row_unit(options, granularity_);
  }

  void execute(const OptionSet& options, FrontEnd& front_end) override {
    if (options.is_set("choices")) apply_literal_choices(options);
    if (!context_token_counts_.empty()) apply_context_token_counts();
    score_.scores_words = granularity_ == Reporter::Granularity::word;
    // Without BOS, the first word of a document would have no score.
    const bool is_minimal_pair = !input_.corpus.choices.empty() && !input_.corpus.prefix && !input_.corpus.prefix_field;
    if ((score_.scores_words || is_minimal_pair) && input_.text.bos == BosPolicy::tokenizer_default) {
      input_.text.bos = BosPolicy::always;
    }
    Engine& engine = front_end.get_engine();
    static_cast<void>(score_.resolve_windows(engine.config()));  // Fails before any output file is created.
    score_.hooks = interventions_.create_hooks(front_end, input_.text);
    Corpus corpus = input_.open(front_end);
    if (options.is_set("html") && corpus.is_batch())
      fail<UsageError>("--html requires a single document, but the input is a batch");
    const auto run = front_end.start_run(corpus, {create_provenance(front_end)});
    score_.on_progress = run->create_document_progress();
    Scorer scorer(engine, front_end.get_tokenizer(), score_);
    std::vector<std::size_t>& counters = run->get_counters();
    Accuracy accuracy;
    if (counters.size() == 4) accuracy = {counters[0], counters[1], counters[2], counters[3]};
    std::size_t document_count = 0;
    std::size_t single_word_count = 0;

    const auto write_scores = [&](ScoredText scored) {
      const std::size_t token_count = scored.input.ids.size();
      const Document& document = scored.input.document;
      ++document_count;
      if (document.meta && document.prefix.empty() && document.text.size() < 40 &&
          document.text.find(' ') == std::string::npos)
        ++single_word_count;
      run->write_result({.report = run->reporter().report_scores(std::move(scored), granularity_),
                         .has_heatmap = !corpus.is_batch()});
      run->finish_document(token_count);
    };
    const auto write_choices = [&](ScoredQuestion question) {
      const std::size_t token_count = question.choices[0].input.ids.size();
      accuracy.add(question);
      counters = {accuracy.correct_count, accuracy.question_count, accuracy.one_based_correct_count,
                  accuracy.one_based_candidate_count};
      run->write_result({run->reporter().report_choices(std::move(question))});
      run->finish_document(token_count);
    };
    run->for_each_document(
        [&](Document document) -> DocumentRun::Submit {
          if (!options.is_set("choices"))
            return [&, encoded = scorer.prepare(std::move(document), input_.text)]() mutable {
              scorer.submit(std::move(encoded), write_scores);
            };
          return [&, question = scorer.prepare_question(std::move(document), input_.text)]() mutable {
            scorer.submit(std::move(question), write_choices);
          };
        },
        [&] { scorer.drain(); });
    run->commit();
    if (document_count > 2 && single_word_count == document_count)
      front_end.log(LogLevel::warning,
                    fmt::format("each row is one word, scored without context; if the rows form texts, use {}",
                                options.spell("group")));
    if (const auto warning = accuracy.get_label_warning()) front_end.log(LogLevel::warning, *warning);
    if (accuracy.question_count > 0)
      front_end.log(
          LogLevel::info,
          fmt::format("accuracy {:.4f}, standard error {} ({} of {} right)", accuracy.mean(),
                      accuracy.question_count > 1 ? fmt::format("{:.4f}", accuracy.standard_error()) : "unknown",
                      accuracy.correct_count, accuracy.question_count));
  }

 private:
  /// A literal text has no fields, so it is the context, and the option lists the choices themselves.
  void apply_literal_choices(const OptionSet& options) {
    const auto* context = std::get_if<std::string>(&input_.source);
    if (context == nullptr || input_.corpus.format != InputFormat::automatic) return;
    if (!context->empty()) options.exclude("text", {"prefix"});
    input_.source = Document{.prefix = *context, .choices = std::exchange(input_.corpus.choices, {})};
  }

  void apply_context_token_counts() {
    InputSource& source = input_.source;
    if (const auto* text = std::get_if<std::string>(&source); text && input_.corpus.format == InputFormat::automatic)
      source = Document{*text};
    std::span<Document> documents;
    if (auto* document = std::get_if<Document>(&source)) documents = {document, 1};
    if (auto* batch = std::get_if<std::vector<Document>>(&source)) documents = *batch;
    if (documents.size() != context_token_counts_.size())
      fail<UsageError>("context_tokens has {} counts for {} documents", context_token_counts_.size(), documents.size());
    for (std::size_t i = 0; i < documents.size(); ++i) documents[i].context_tokens = context_token_counts_[i];
  }

  ScoreOptions score_;
  Reporter::Granularity granularity_ = Reporter::Granularity::text;
  std::vector<std::size_t> context_token_counts_;
};

}  // namespace

const CommandInfo kScore = {.name = "score",
                            .summary = "Measure perplexity or surprisal, or compare choices",
                            .examples = R"(  gpt2 score "The cat sat on the mat" --by token
  gpt2 score -f stories.tsv --field word --group story -o surprisal.tsv
  gpt2 score -f pairs.jsonl --choices good,bad --answer 0)",
                            .create = create_command<ScoreCommand>,
                            .has_html = true,
                            .is_resumable = true};

}  // namespace gpt2::commands
