#include "commands/command.hpp"
#include "commands/common/decoding_options.hpp"
#include "util/fail.hpp"

namespace gpt2::commands {
namespace {

class ActivationsCommand : public Command {
 public:
  void declare_options(OptionSet& options) override {
    options
        .add("site", sites_, "The sites to dump from one forward pass; mlp_post is the MLP's activations after GELU",
             {.repetition = Repetition::comma_separated, .has_result_per_item = true})
        .default_value = to_string(dump_.site);
    options.add_indices("layers", dump_.layers, "layer", "Layers, such as 0,3,5-7 or last");
    options.add("neurons", neurons_, "Columns of the site, or neuron names such as 3.631", {.default_text = "all"})
        .type = OptionType::indices;
    options.add_indices("heads", dump_.heads, "head", "Heads, at attn_pattern, q, k, v and z");
    options.add_indices("positions", dump_.positions, "position", "Token positions; -1 is the last");
    options.add("top", dump_.top, "Keep the N largest values per token and layer, with their indices",
                {.default_text = "all", .min = 1, .max = kMaxCount});
    options.add("by", dump_.unit, "What each row describes");
    input_.declare_grouping(options);
    options.add("pool", dump_.pool,
                "Pool each document, or each word, into one row; over a document, mean and max exclude position 0",
                {.default_text = "none; last for words"});
    options.add("dtype", dump_.dtype, "The data type of the array",
                {.required_output = RequiredOutput::array, .is_dtype = true});
    options.add("decimals", decimals_, "Round the values in JSON",
                {.max = 12, .only_in = Interface::cli, .required_output = RequiredOutput::json});
    options.add("generate", generated_token_count_, "Generate N tokens first, and include them", {.max = kMaxCount});
    decoding_.declare_options(options);
    input_.declare_options(options);
    declare_sliding_window_options(options, dump_.windows);
    interventions_.declare_options(options, &input_, true);
  }

  void check_option_combination(const OptionSet& options) override {
    for (const Option& option : options.list()) {
      if (option.group == DecodingOptions::kGroup && options.is_set(option.name) && generated_token_count_ == 0)
        fail<UsageError>("{} requires {} above 0", options.spell(option.name), options.spell("generate"));
    }
    options.exclude("html", {"top", "pool", "group", "resume"});
    options.require("join", {"group"});
    resolve_row_unit(options, dump_.unit);
    if (dump_.unit == DumpUnit::word && options.is_set("pool") && dump_.pool == Pool::none)
      fail<UsageError>("a word may have several tokens, so {} must be mean, max or last", options.spell("pool"));
    if (options.is_set("html") && (sites_.size() > 1 || dump_.unit == DumpUnit::word))
      fail<UsageError>("--html shows the tokens of one site, so it supports neither a list of sites nor --by word");
    if (sites_.empty()) return;
    dump_.site = sites_[0];
    dump_.additional_sites.assign(sites_.begin() + 1, sites_.end());
  }

  void execute(const OptionSet& options, FrontEnd& front_end) override {
    Engine& engine = front_end.get_engine();
    if (neurons_) select_neurons(*neurons_, engine.config(), dump_);
    if (generated_token_count_ > 0) {
      decoding_.resolve(options, front_end);
      dump_.generate = decoding_.generate;
      dump_.generate->max_tokens = generated_token_count_;
    }
    dump_.hooks = interventions_.create_hooks(front_end, input_.text);
    Corpus corpus = input_.open(front_end);
    const auto run = front_end.start_run(
        corpus,
        {create_provenance(front_end), decoding_.seed, dump_.generate ? dump_.generate->create_seed() : 0, {}, &dump_});
    if (dump_.generate) dump_.generate->seed = run->get_seed();
    dump_.on_progress = run->create_document_progress();
    ActivationDumper dumper(engine, front_end.get_tokenizer(), dump_);

    const auto writer = run->create_dump_writer(dumper, {input_.text, decimals_});
    std::size_t empty_count = 0;
    run->for_each_document(
        [&](Document document) {
          EncodedDocument encoded = dumper.prepare(std::move(document), input_.text, !corpus.is_batch());
          empty_count += dumper.get_max_shape(encoded)[0] == 0 ? 1 : 0;
          return writer.prepare(std::move(encoded));
        },
        [&] { dumper.drain(); });
    writer.finish();
    run->commit();
    if (empty_count > 0)
      front_end.log(LogLevel::warning,
                    fmt::format("{} of the documents had no token at the selected or pooled positions, and got no rows",
                                empty_count));
  }

 private:
  DecodingOptions decoding_;
  DumpOptions dump_;
  std::vector<Site> sites_;
  std::optional<std::string> neurons_;
  std::optional<std::size_t> decimals_;
  std::size_t generated_token_count_ = 0;
};

}  // namespace

const CommandInfo kActivations = {
    .name = "activations",
    .summary = "Dump MLP activations, or those at another site",
    .examples = R"(  gpt2 activations "The river bank was muddy" --layers 0,5-7 -o mlp.json
  gpt2 activations -f corpus.txt --lines --site resid_post --layers 6 --pool mean -o resid.npy
  gpt2 activations -f corpus.jsonl --site mlp_norm,mlp_out --layers 6 --dtype float16 -o acts.npy
  gpt2 activations -f stories.tsv --field word --group story -o words.npy)",
    .create = create_command<ActivationsCommand>,
    .table = TableOutput::by_file_name,
    .has_array = true,
    .has_html = true,
    .is_resumable = true,
    .needs_lm_head = false};

}  // namespace gpt2::commands
