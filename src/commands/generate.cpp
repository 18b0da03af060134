#include "commands/command.hpp"
#include "commands/common/decoding_options.hpp"
#include "util/fail.hpp"
#include "util/stopwatch.hpp"

namespace gpt2::commands {
namespace {

class GenerateCommand : public Command {
 public:
  void declare_options(OptionSet& options) override {
    options.begin_group(DecodingOptions::kGroup);
    options.add("max-tokens", generate_.max_tokens, "Maximum number of new tokens",
                {.max = 100 * kMaxCount, .alternative_name = "n"});
    options.add("samples", generate_.samples, "Completions per prompt", kCount);
    options.add("beams", generate_.beams, "Beam search with N beams, instead of sampling", {.min = 1, .max = 256});
    options.add("length-penalty", generate_.length_penalty, "A beam's score is divided by length^X");
    options.add("logprobs", generate_.logprobs, "Report each token's log-probability and the top N alternatives",
                {.max = kMaxCount});
    options.add("truncate", truncate_, "Keep the end of a prompt that exceeds the context length");
    decoding_.declare_options(options);
    input_.declare_options(options);
    interventions_.declare_options(options, &input_, true);
    options.add_object("on-text", on_text_, OptionType::callback, "Called with each new piece of text");
  }

  void check_option_combination(const OptionSet& /*options*/) override { generate_.validate(); }

  void execute(const OptionSet& options, FrontEnd& front_end) override {
    Engine& engine = front_end.get_engine();
    decoding_.resolve(options, front_end);
    generate_.hooks = interventions_.create_hooks(front_end, input_.text);
    Corpus corpus = input_.open(front_end);
    const bool is_batch = corpus.is_batch() || generate_.samples > 1;
    if (on_text_ && is_batch) fail<UsageError>("streaming requires one prompt and one sample");
    const auto run =
        front_end.start_run(corpus, {create_provenance(front_end), decoding_.seed, generate_.create_seed()});
    generate_.seed = run->get_seed();
    const DocumentRun::TextOutput output = run->get_text_output();
    writes_text_ = output.is_allowed && !generate_.logprobs && (!is_batch || output.is_terminal);
    is_streaming_ = writes_text_ && !is_batch;

    Generator generator(engine, front_end.get_tokenizer(), generate_);
    const Stopwatch stopwatch;
    run->for_each_document(
        [&](Document document) -> DocumentRun::Submit {
          EncodedDocument prompt = generator.encode_prompt(std::move(document), input_.text, truncate_);
          if (truncate_ && prompt.ids.size() == engine.config().context_length)
            front_end.log(LogLevel::info, fmt::format("keeping the last {} tokens of the prompt",
                                                      prompt.ids.size() - prompt.context_token_count));
          return [&generator, request = create_request(std::move(prompt), *run)] { generator.submit(request); };
        },
        [&] { generator.drain(); });
    run->commit();

    if (const auto [drafted, accepted] = generator.get_draft_token_counts(); drafted > 0)
      front_end.log(LogLevel::debug, fmt::format("{} of {} draft tokens accepted", accepted, drafted));
    front_end.log(LogLevel::info,
                  fmt::format("{} token{}, {:.1f} tokens/s, seed {}", token_count_, token_count_ == 1 ? "" : "s",
                              static_cast<double>(token_count_) / stopwatch.elapsed_seconds(), generate_.seed));
  }

 private:
  Request create_request(EncodedDocument prompt, DocumentRun& run) {
    Request request{
        .prompt = prompt.ids, .line = prompt.document.line, .on_text = on_text_, .at = prompt.document.edit_positions};
    if (is_streaming_) {
      run.write_text(prompt.document.text, false);
      request.on_text = [&run](std::string_view text) { run.write_text(text, true); };
    }
    request.on_done = [this, &run, prompt = std::move(prompt)](std::vector<Completion>& completions) {
      const std::size_t previous_count = token_count_;
      for (std::size_t sample_index = 0; sample_index < completions.size(); ++sample_index) {
        token_count_ += completions[sample_index].ids.size();
        const auto stop_hint = get_stop_hint(generate_, completions[sample_index]);
        Result result{
            run.reporter().report_generation(prompt, generate_, sample_index, std::move(completions[sample_index]))};
        if (stop_hint) result.report.warnings.push_back(*stop_hint);
        if (is_streaming_) {
          result.text = "\n";
        } else if (writes_text_) {
          result.text =
              fmt::format("--- line {}, sample {}\n{}", prompt.document.line, sample_index, result.report.text({}));
        }
        run.write_result(std::move(result));
      }
      run.finish_document(token_count_ - previous_count);
    };
    return request;
  }

  DecodingOptions decoding_;
  GenerateOptions& generate_ = decoding_.generate;
  TextCallback on_text_;
  bool truncate_ = false;
  bool writes_text_ = false;
  bool is_streaming_ = false;
  std::size_t token_count_ = 0;
};

}  // namespace

const CommandInfo kGenerate = {.name = "generate",
                               .summary = "Generate text from a prompt",
                               .examples = R"(  gpt2 generate "The Eiffel Tower is" -n 40
  gpt2 generate -f prompts.txt --lines --samples 4 --seed 1 -o texts.jsonl)",
                               .create = create_command<GenerateCommand>,
                               .is_resumable = true};

}  // namespace gpt2::commands
