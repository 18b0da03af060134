#include "bench/benchmark.hpp"

#include <algorithm>
#include <cmath>

#include "bench/quality.hpp"
#include "bench/timings.hpp"
#include "engine/engine_context.hpp"
#include "output/common.hpp"
#include "util/fail.hpp"
#include "util/parse.hpp"
#include "util/stopwatch.hpp"

namespace gpt2 {
namespace {

struct CaseResult {
  std::string name;
  std::string_view unit;
  std::vector<double> rates{};
  std::optional<double> limit{};
};

double compute_median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

std::string_view get_unit(std::string_view name) {
  if (name == "tokenize") return "MB/s";
  if (name == "startup") return "starts/s";
  return name.starts_with("choices") ? "questions/s" : "tokens/s";
}

class BenchmarkRunner {
 public:
  BenchmarkRunner(Engine& engine, Tokenizer tokenizer, ModelFiles files, const BenchmarkOptions& options)
      : engine_(engine), tokenizer_(std::move(tokenizer)), files_(std::move(files)), options_(options) {
    const std::vector<Document> default_prompts =
        create_documents({"The old lighthouse keeper had one rule, and", "Scientists reported on Tuesday that",
                          "To make a good loaf of bread, first"});
    for (const Document& document : options.texts.empty() ? default_prompts : options.texts) {
      const EncodedDocument encoded = encode(tokenizer_, document);
      prompts_.push_back(encoded.ids);
      text_ += encoded.document.text;
    }
  }

  Quality run_quality() {
    Tokens ids;
    for (const Tokens& tokens : prompts_) ids.insert(ids.end(), tokens.begin(), tokens.end());
    return measure_quality(engine_.model(), engine_.options(), ids);
  }

  CaseResult run_case(const std::string& name) {
    CaseResult result{name, get_unit(name)};
    time_case(name, true);  // Builds the draft model and faults in the scratch memory.
    std::vector<double> limits;
    for (std::size_t repeat = 0; repeat < options_.repeats; ++repeat) {
      const Timing timing = time_case(name, false);
      result.rates.push_back(timing.tokens / timing.seconds);
      if (timing.bytes == 0) continue;
      const MachineLimits roofline(engine_);  // Measured per run, since a shared machine's load varies.
      limits.push_back(timing.tokens /
                       std::max(timing.bytes / roofline.bytes_per_second, timing.flops / roofline.flops));
    }
    if (!limits.empty()) result.limit = compute_median(limits);
    return result;
  }

 private:
  Timing time_case(const std::string& name, bool is_warm_up) {
    engine_.context().prefix_cache().clear();  // A repetition must not hit the prefix cache.
    const std::size_t context_length = engine_.config().context_length;
    const auto name_parts = split(name, '-');
    const std::size_t size =
        name_parts.size() == 2 ? parse_number<std::size_t>(name_parts[1]).value_or(SIZE_MAX) : SIZE_MAX;
    if (size > 0 && size <= context_length) {
      if (name_parts[0] == "prefill") return time_prefill(engine_, is_warm_up ? 1 : size);
      if (name_parts[0] == "score") return time_score(engine_, tokenizer_, size);
      if (name_parts[0] == "choices") return time_choices(engine_, tokenizer_, size);
      if (name_parts[0] == "batch" && size <= 256)
        return time_decode(engine_, tokenizer_, size, context_length / 128,
                           is_warm_up ? 1 : ceil_div(context_length, 16));
    }
    if (name_parts[0] == "decode" && size < context_length)
      return is_warm_up ? time_decode(engine_, tokenizer_, 1, 0, 1)
                        : time_decode(engine_, tokenizer_, 1, size, std::min<std::size_t>(128, context_length - size));
    if (name == "greedy" || name == "sampled") {
      const GenerateOptions options{.max_tokens = is_warm_up ? 48U : 128U,
                                    .sampler = {.temperature = name == "greedy" ? 0 : 0.8F},
                                    .ignore_eos = true,
                                    .draft = options_.draft};
      return time_generate(engine_, tokenizer_, is_warm_up ? std::vector<Tokens>{{0}} : prompts_, options);
    }
    Stopwatch stopwatch;
    if (name == "tokenize") {
      const Tokenizer uncached_tokenizer(files_);  // tokenizer_'s BPE cache already holds the text.
      stopwatch.restart();
      static_cast<void>(uncached_tokenizer.encode(text_));
      return {static_cast<double>(text_.size()) / 1e6, stopwatch.elapsed_seconds()};
    }
    if (name == "startup") {
      Engine engine(Model(files_, engine_.options().thread_count), engine_.options());
      generate(engine, Tokenizer(files_), "The", {.max_tokens = 1});
      return {1, stopwatch.elapsed_seconds()};
    }
    fail<UsageError>("cases: '{}' is unknown or its size is out of range (context length {})", name, context_length);
  }

  Engine& engine_;
  Tokenizer tokenizer_;
  ModelFiles files_;
  const BenchmarkOptions& options_;
  std::vector<Tokens> prompts_;
  std::string text_;
};

Table build_table(const std::vector<CaseResult>& results) {
  Table table{{"case", "median", "slowest", "fastest", "unit", "limit", "of_limit"}};
  for (const CaseResult& result : results) {
    const double rate = compute_median(result.rates);
    const auto [slowest, fastest] = std::ranges::minmax(result.rates);
    const auto make_cell = [](double value) { return Cell(std::llrint(value)); };
    table.rows.push_back(
        {result.name, make_cell(rate), make_cell(slowest), make_cell(fastest), result.unit,
         result.limit ? make_cell(*result.limit) : Cell(),
         result.limit ? Cell(Cell::Kind::formatted, fmt::format("{:.0f}%", 100 * rate / *result.limit)) : Cell()});
  }
  return table;
}

}  // namespace

Report benchmark(Engine& engine, const Reporter& reporter, const ModelFiles& files, const BenchmarkOptions& options) {
  if (options.repeats == 0) fail<UsageError>("repeats must be at least 1, not 0");
  std::vector<std::string> names = options.cases;
  if (const std::size_t length = engine.config().context_length; names.empty()) {
    names = {
        "startup",  fmt::format("prefill-{}", ceil_div(length, 32)), fmt::format("prefill-{}", ceil_div(length, 2)),
        "decode-0", fmt::format("decode-{}", length * 7 / 8),        "batch-16",
        "sampled"};
  }
  const MachineLimits limits(engine);
  BenchmarkRunner runner(engine, reporter.tokenizer(), files, options);
  std::vector<CaseResult> results;
  std::string text;
  Value fields = reporter.serialize_header();
  Value quality;
  for (const std::string& name : names) {
    if (name != "quality") {
      results.push_back(runner.run_case(name));
      continue;
    }
    const Quality measured = runner.run_quality();
    const std::string precision_name(to_string(measured.precision));
    quality = make_object({{"tokens", measured.token_count},
                           {"kl", measured.kl},
                           {"same_top", measured.top1_agreement},
                           {"perplexity_fp32", measured.perplexity_fp32},
                           {"perplexity_" + precision_name, measured.perplexity_quantized},
                           {"mean_error", measured.mean_error},
                           {"worst_error", measured.max_error}});
    text = fmt::format(
        "{} against fp32 on {} tokens: KL {:.2g}, same top token {:.2f}%, perplexity {:.3f} against {:.3f}; "
        "log-probabilities are off by {:.2g} on average and {:.2g} at worst\n",
        precision_name, measured.token_count, measured.kl, 100 * measured.top1_agreement, measured.perplexity_quantized,
        measured.perplexity_fp32, measured.mean_error, measured.max_error);
  }
  fields.add("isa", to_string(engine.options().isa)).add("threads", engine.options().thread_count);
  fields.add("bandwidth_gb_s", limits.bytes_per_second / 1e9).add("peak_gflops", limits.flops / 1e9);
  fields.add("cases", serialize_list(results, [](const CaseResult& result) {
               return make_object({{"name", result.name},
                                   {"unit", result.unit},
                                   {"rates", Value::List(result.rates.begin(), result.rates.end())},
                                   {"limit", result.limit}});
             }));
  if (!text.empty()) fields.add("quality", quality);
  const Table table = build_table(results);
  const std::string title =
      fmt::format("{} kernels, {} threads: {:.1f} GB/s from memory, {:.0f} GFLOP/s\n", to_string(engine.options().isa),
                  engine.options().thread_count, limits.bytes_per_second / 1e9, limits.flops / 1e9);
  const auto format_text = [=](const TextStyle& style) {
    return title + (table.rows.empty() ? "" : format_aligned(table, style)) + text;
  };
  return {[=] { return fields; }, [table = table] { return table; }, format_text};
}

}  // namespace gpt2
