#include <fmt/ranges.h>

#include "activations/layout.hpp"
#include "activations/site_writer.hpp"
#include "engine/window_batcher.hpp"
#include "util/fail.hpp"
#include "util/float_conversion.hpp"
#include "util/system.hpp"

namespace gpt2 {
namespace {

/// A position's result is the recorded floats of each site and layer, in that order.
struct DumpJob : WindowBatcher::Job {
  void consume_results(std::size_t first, std::size_t count, const float* results) override {
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): MatrixView has no read-only form.
    const MatrixView rows{const_cast<float*>(results), count, floats_per_result, floats_per_result};
    for (std::size_t site = 0; site < writers.size(); ++site)
      writers[site].add_rows(first,
                             rows.slice_columns(site_offsets[site], site_offsets[site + 1] - site_offsets[site]));
  }

  void finish() override { std::ranges::for_each(writers, &SiteWriter::finish); }

  std::vector<SiteWriter> writers;
  std::vector<std::size_t> site_offsets;
};

class MemorySink : public DumpSink {
 public:
  explicit MemorySink(std::function<void(Activations)> on_done) : on_done_(std::move(on_done)) {}

  void begin(const Activations& header) override {
    const auto bytes =
        static_cast<double>(header.shape[0] * header.get_row_size() * (is_half(header) ? sizeof(Half) : sizeof(float)));
    if (exceeds_available_memory(bytes))
      fail(
          "these activations need {:.1f} GB, which exceeds the available memory; choose fewer layers, neurons or "
          "positions",
          bytes / 1e9);
    result_ = header;
    if (is_half(header)) {
      result_.half_values = Array<Half>(header.shape);
    } else {
      result_.values = Array<float>(header.shape);
    }
    if (header.layout->options.top > 0) result_.indices = Array<std::int32_t>(header.shape);
  }
  void write_rows(std::span<const float> values, std::span<const std::int32_t> indices) override {
    if (is_half(result_)) {
      convert_to_half(values, result_.half_values.data() + value_count_);
    } else {
      std::ranges::copy(values, result_.values.data() + value_count_);
    }
    if (!indices.empty()) std::ranges::copy(indices, result_.indices.data() + value_count_);
    value_count_ += values.size();
  }
  void end() override { on_done_(std::move(result_)); }

 private:
  static bool is_half(const Activations& header) { return header.layout->options.dtype == Dtype::float16; }

  std::function<void(Activations)> on_done_;
  Activations result_;
  std::size_t value_count_ = 0;
};

}  // namespace

class ActivationDumper::Impl : public Hook {
 public:
  Impl(Engine& dump_engine, Tokenizer dump_tokenizer, DumpOptions dump_options)
      : engine(dump_engine),
        tokenizer(std::move(dump_tokenizer)),
        layouts(resolve_layouts(std::move(dump_options), engine.config())),
        batcher(engine, create_batcher_options()) {
    if (options.generate) generator.emplace(engine, tokenizer, *options.generate);
  }

  void check_length(std::size_t token_count) const {
    if (token_count > options.windows.window && find_site(Site::attn_pattern)) {
      fail("attention patterns need the whole text in one window, but it has {} tokens and a window has {}",
           token_count, options.windows.window);
    }
  }

  [[nodiscard]] std::vector<Word> list_words(const EncodedDocument& encoded) const {
    if (options.unit != DumpUnit::word) return {};
    std::vector<Word> words = segment_words(tokenizer, encoded);
    for (Word& word : words) word.token_begin -= word.token_begin == word.token_end && word.shares_token ? 1 : 0;
    return words;
  }

  /// The ids after the first `input_size` were generated.
  void submit(EncodedDocument encoded, std::size_t input_size, const std::vector<std::shared_ptr<DumpSink>>& sinks,
              std::size_t context_shifts = 0) {
    const std::size_t token_count = encoded.ids.size();
    check_tokens(engine.config(), encoded.ids);
    check_length(token_count);
    const auto job = std::make_shared<DumpJob>();
    job->tokens = encoded.ids;
    job->position_context = {input_size - 1, encoded.document.edit_positions.get()};
    job->site_offsets = compute_site_offsets(token_count);
    job->floats_per_result = job->site_offsets.back();

    Activations header{.layout = {},
                       .input = std::move(encoded),
                       .positions = layouts[0]->select_positions(token_count),
                       .shape = {},
                       .context_shifts = context_shifts};
    header.words = list_words(header.input);
    job->result_begin = header.positions.empty() ? 0 : header.positions.front();
    job->result_end = header.positions.empty() ? 0 : header.positions.back() + 1;
    for (std::size_t site = 0; site < layouts.size(); ++site) {
      header.layout = layouts[site];
      header.shape = layouts[site]->get_shape(token_count, header.words.size());
      job->writers.emplace_back(header, sinks[site]);
    }
    batcher.submit(job);
  }

  [[nodiscard]] bool applies_to(Site site, std::size_t layer) const override {
    const std::optional<std::size_t> site_index = find_site(site);
    return site_index && std::ranges::binary_search(layouts[*site_index]->layers, layer);
  }

  void visit(Site site, std::size_t layer, std::span<const Row> rows, MatrixView values) override {
    const std::size_t site_index = find_site(site).value();
    const DumpLayout& layout = *layouts[site_index];
    const std::size_t layer_index = std::ranges::lower_bound(layout.layers, layer) - layout.layers.begin();
    engine.context().for_each_row(rows.size(), [&](std::size_t row) {
      const WindowBatcher::Chunk& chunk = batcher.get_chunk(rows[row]);
      if (rows[row].position < chunk.result_begin) return;
      const auto& job = static_cast<const DumpJob&>(*chunk.job);
      const std::size_t width = count_recorded_floats(layout, job.tokens.size());
      engine.context().check_finite(values[row]);
      record_row(
          layout, engine.config(), values[row],
          chunk.get_result(rows[row].position).subspan(job.site_offsets[site_index] + layer_index * width, width));
    });
  }

  Engine& engine;
  Tokenizer tokenizer;
  std::vector<std::shared_ptr<const DumpLayout>> layouts;
  const DumpOptions& options = layouts[0]->options;
  WindowBatcher batcher;
  std::optional<Generator> generator;

 private:
  [[nodiscard]] std::optional<std::size_t> find_site(Site site) const {
    const auto found = std::ranges::find(layouts, site, [](const auto& layout) { return layout->options.site; });
    return found == layouts.end() ? std::nullopt : std::optional<std::size_t>(found - layouts.begin());
  }

  /// Returns where each site's floats start in a position's result, and then the result's size.
  [[nodiscard]] std::vector<std::size_t> compute_site_offsets(std::size_t token_count) const {
    std::vector<std::size_t> offsets = {0};
    for (const auto& layout : layouts)
      offsets.push_back(offsets.back() + layout->layers.size() * count_recorded_floats(*layout, token_count));
    return offsets;
  }

  WindowBatcher::Options create_batcher_options() {
    constexpr std::size_t kMaxFloatsPerSite = std::size_t{6} << 20;  // In one pass.
    WindowBatcher::Options result{options.windows, WindowBatcher::ResultSource::activations, options.hooks, this};
    result.max_batched_tokens = std::clamp<std::size_t>(
        layouts.size() * kMaxFloatsPerSite / compute_site_offsets(engine.config().context_length).back(), 24,
        kMaxBatchedTokens);
    result.on_progress = options.on_progress;
    result.end_layer = 0;
    for (const auto& layout : layouts) {
      const Site site = layout->options.site;
      result.end_layer = std::max(result.end_layer, site == Site::final_norm ? SIZE_MAX : layout->layers.back() + 1);
      result.result_kind +=
          fmt::format("{} {} {} /{} {};", to_string(site), fmt::join(layout->layers, ","), options.neurons.text(),
                      options.heads.text(), options.pool == Pool::none ? layout->options.top : 0);
    }
    // A row of attn_pattern depends on its document's length, so it cannot be cached.
    if (find_site(Site::attn_pattern)) result.result_kind.clear();
    // A hook without a signature may have side effects, so it is called in the layers after the dumped ones too.
    if (std::ranges::any_of(options.hooks, [](const auto& hook) { return !hook->signature({0}); }))
      result.end_layer = SIZE_MAX;
    return result;
  }
};

std::size_t Activations::get_row_size() const { return shape[1] * shape[2] * (shape.size() > 3 ? shape[3] : 1); }

Array<float> Activations::to_float_values() const {
  if (half_values.size() == 0) return values;
  Array<float> result(shape);
  std::ranges::transform(half_values, result.begin(), [](Half value) { return half_to_float(value.bits); });
  return result;
}

ActivationDumper::ActivationDumper(Engine& engine, const Tokenizer& tokenizer, DumpOptions options)
    : impl_(std::make_unique<Impl>(engine, tokenizer, std::move(options))) {}
ActivationDumper::~ActivationDumper() = default;
const DumpLayout& ActivationDumper::layout(std::size_t site_index) const { return *impl_->layouts.at(site_index); }

std::vector<std::size_t> ActivationDumper::get_max_shape(const EncodedDocument& encoded, std::size_t site_index) const {
  const auto& generate = impl_->options.generate;
  return layout(site_index)
      .get_shape(encoded.ids.size() + (generate ? generate->max_tokens : 0), impl_->list_words(encoded).size());
}

EncodedDocument ActivationDumper::prepare(Document document, const TextOptions& options, bool strict) const {
  const auto& generate = impl_->options.generate;
  EncodedDocument encoded = generate ? impl_->generator->encode_prompt(std::move(document), options)
                                     : encode(impl_->tokenizer, std::move(document), options);
  check_tokens(impl_->engine.config(), encoded.ids);
  if (strict && encoded.ids.empty())
    fail("the text is empty, so it has no activations; give some text, or put BOS first");
  const std::size_t max_token_count = encoded.ids.size() + (generate ? generate->max_tokens : 0);
  if (strict) static_cast<void>(impl_->options.positions.resolve(max_token_count));
  if (strict && get_max_shape(encoded)[0] == 0) {
    if (impl_->options.unit == DumpUnit::word) fail("the text has no words, only whitespace and special tokens");
    fail("there is no position to pool, since mean and max exclude position 0; prepend BOS, or pool by last");
  }
  impl_->check_length(max_token_count);
  return encoded;
}

void ActivationDumper::submit(EncodedDocument encoded, std::vector<std::shared_ptr<DumpSink>> sinks) {
  if (sinks.size() != site_count())
    fail<UsageError>("a dump of {} sites needs as many sinks, not {}", site_count(), sinks.size());
  const std::size_t input_size = encoded.ids.size();
  if (!impl_->generator) return impl_->submit(std::move(encoded), input_size, sinks);
  // Generate first, so that a dump never holds a rejected draft token.
  Request request{.prompt = encoded.ids, .line = encoded.document.line, .at = encoded.document.edit_positions};
  request.on_done = [this, input_size, encoded = std::move(encoded), sinks = std::move(sinks)](auto& samples) mutable {
    encoded.ids.insert(encoded.ids.end(), samples[0].ids.begin(), samples[0].ids.end());
    impl_->submit(std::move(encoded), input_size, sinks, samples[0].context_shifts);
  };
  impl_->generator->submit(std::move(request));
}

void ActivationDumper::submit(EncodedDocument encoded, const std::function<void(Activations)>& on_done) {
  std::vector<std::shared_ptr<DumpSink>> sinks(site_count());
  std::ranges::generate(sinks, [&] { return std::make_shared<MemorySink>(on_done); });
  submit(std::move(encoded), std::move(sinks));
}

void ActivationDumper::drain() {
  if (impl_->generator) impl_->generator->drain();
  impl_->batcher.drain();
}

Activations activations(Engine& engine, const Tokenizer& tokenizer, Document document, const DumpOptions& options,
                        const TextOptions& encoded) {
  if (!options.additional_sites.empty())
    fail<UsageError>("activations() returns one site; use ActivationDumper for additional_sites");
  Activations result;
  ActivationDumper dumper(engine, tokenizer, options);
  dumper.submit(dumper.prepare(std::move(document), encoded), [&](Activations done) { result = std::move(done); });
  dumper.drain();
  return result;
}

}  // namespace gpt2
