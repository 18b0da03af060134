#include "commands/command.hpp"
#include "util/fail.hpp"

namespace gpt2::commands {
namespace {

class ContrastCommand : public Command {
 public:
  void declare_options(OptionSet& options) override {
    options.add_input("a", sources_[0], OptionType::corpus, "The first set: one document per line, row or record",
                      {.is_positional = true});
    options.add_input("b", sources_[1], OptionType::corpus, "The second set", {.is_positional = true});
    options.add("site", contrast_.site, "The site to compare; any but attn_pattern");
    options.add_indices("layers", contrast_.layers, "layer", "Layers, such as 0,3,5-7 or last");
    options.add("pool", contrast_.pool, "How each document is pooled into one row", {.metavar = "mean|max|last"});
    options.add("top", contrast_.top_k, "Neurons to list", kCount);
    options.begin_group("Input");
    input_.declare_format(options);
    input_.declare_tokenization(options);
    interventions_.declare_options(options, &input_, true);
  }

  void check_option_combination(const OptionSet& options) override {
    if (!options.is_set("a") || !options.is_set("b")) fail<UsageError>("contrast requires both inputs, a and b");
  }

  void execute(const OptionSet& /*options*/, FrontEnd& front_end) override {
    std::array<std::string, 2> labels = {"the first set", "the second set"};
    for (std::size_t i = 0; i < labels.size(); ++i) {
      if (const auto* path = std::get_if<std::filesystem::path>(&sources_[i])) labels[i] = path->string();
    }
    input_.corpus.lines_by_default = true;
    Corpus first = open_corpus(std::move(sources_[0]), input_.corpus, front_end);
    Corpus second = open_corpus(std::move(sources_[1]), input_.corpus, front_end);
    Engine& engine = front_end.get_engine();
    const Tokenizer& tokenizer = front_end.get_tokenizer();
    contrast_.hooks = interventions_.create_hooks(front_end, input_.text);
    front_end.write_result([&] {
      const Contrast result = contrast(engine, tokenizer, encode_corpus(first, tokenizer, input_.text),
                                       encode_corpus(second, tokenizer, input_.text), contrast_);
      if (result.skipped_count > 0)
        front_end.log(
            LogLevel::warning,
            fmt::format("{} of the documents had no token after position 0, and were skipped", result.skipped_count));
      const Reporter reporter(create_provenance(front_end), tokenizer);
      return Result{.report = reporter.report_contrast(result, labels), .array = result.get_direction()};
    });
  }

 private:
  std::array<InputSource, 2> sources_;
  ContrastOptions contrast_;
};

}  // namespace

const CommandInfo kContrast = {.name = "contrast",
                               .summary = "Find the neurons or the direction that separate two sets of documents",
                               .examples = R"(  gpt2 contrast french.txt english.txt
  gpt2 contrast french.txt english.txt --site resid_post --layers 6 -o v.npy)",
                               .create = create_command<ContrastCommand>,
                               .has_array = true,
                               .has_html = true};

}  // namespace gpt2::commands
