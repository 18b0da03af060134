// Builds an atlas: each neuron's statistics and max-activating examples over a corpus.

#include <cmath>

#include "engine/window_batcher.hpp"
#include "interpret/neurons/atlas_file.hpp"
#include "interpret/neurons/recent_rows.hpp"
#include "util/fail.hpp"

namespace gpt2 {
namespace {

constexpr std::size_t kPassageTokens = 32;  // Positions per Passage, excluding the context on either side.

/// Each activation interval keeps the token with the lowest random key. Soon nearly every kept key is below this
/// threshold, so most tokens can be skipped with one comparison.
constexpr std::uint64_t kLowSampleKey = UINT64_MAX / 32;

struct ScanJob : WindowBatcher::Job {
  void finish() override {
    if (on_done) on_done();
  }

  const std::shared_ptr<const Passage>& get_passage(std::size_t position) {
    const std::size_t block = position / kPassageTokens;
    if (!passages[block]) {
      const std::size_t start = block * kPassageTokens - std::min(block * kPassageTokens, Example::kTokensBefore);
      const std::size_t end = std::min(tokens.size(), (block + 1) * kPassageTokens + Example::kTokensAfter);
      passages[block] =
          std::make_shared<const Passage>(Passage{line, start, {tokens.data() + start, tokens.data() + end}});
    }
    return passages[block];
  }

  std::size_t line = 0;
  std::size_t submission_index = 0;
  std::size_t resume_position = 0;  // Earlier rows were counted before the scan was resumed.
  std::shared_ptr<const IndexList> edit_positions;
  std::vector<std::shared_ptr<const Passage>> passages;  // One per block; examples share their ownership.
  std::function<void()> on_done;
};

}  // namespace

class Scanner::StatsAccumulator : public Hook {
 public:
  StatsAccumulator(Engine& scan_engine, Tokenizer scan_tokenizer, Provenance provenance, const ScanOptions& options)
      : engine(scan_engine),
        tokenizer(std::move(scan_tokenizer)),
        atlas{{std::move(provenance), options.windows.resolve(engine.config()), options.keep_first,
               engine.config().layer_count, engine.config().intermediate_size, options.max_examples},
              std::vector<NeuronRecord>(engine.config().layer_count * engine.config().intermediate_size)},
        progress{0, 0, std::vector<double>(atlas.neurons.size()), std::vector<double>(atlas.neurons.size())},
        batcher(engine, {.windows = options.windows,
                         .result_source = WindowBatcher::ResultSource::activations,
                         .hooks = to_hooks(options.edits),
                         .result_hook = this,
                         .on_progress = options.on_progress}),
        top_k_threshold_(atlas.neurons.size()),
        skip_threshold_(atlas.neurons.size()),
        recent_(engine.config().layer_count) {
    if (options.max_examples == 0 || options.max_examples > 64)
      fail<UsageError>("max_examples must be from 1 to 64, not {}", options.max_examples);
    if (options.edits) atlas.header.provenance.edits = options.edits->records();
    atlas.header.provenance.precision = engine.options().precision;
    atlas.header.provenance.weights_fingerprint = engine.model().fingerprint();
    atlas.header.provenance.tokenizer_fingerprint = tokenizer.fingerprint();
    index_records();
  }

  /// Rebuilds the arrays that are derived from the atlas, at the start and on resuming.
  void index_records() {
    lacks_context_.assign(atlas.neurons.size(), 1);
    for (std::size_t neuron = 0; neuron < atlas.neurons.size(); ++neuron) {
      atlas.neurons[neuron].histogram.resize(kHistogramEdges.size() + 1);
      update_thresholds(neuron);
    }
  }

  [[nodiscard]] bool applies_to(Site site, std::size_t /*layer*/) const override { return site == Site::mlp_post; }

  void visit(Site /*site*/, std::size_t layer, std::span<const Row> rows, MatrixView values) override {
    std::vector<TokenLocation> locations;
    std::vector<const float*> counted_rows;
    for (std::size_t row = 0; row < rows.size(); ++row) {
      const WindowBatcher::Chunk& chunk = batcher.get_chunk(rows[row]);
      auto& job = static_cast<ScanJob&>(*chunk.job);
      const std::size_t position = rows[row].position;
      if (position < chunk.result_begin) continue;
      recent_[layer].add_row(job.line, position, values[row].data());
      if (position < job.resume_position || (position == chunk.position_offset && !atlas.header.keep_first)) continue;
      locations.push_back(
          {job.get_passage(position), job.tokens[position], position, compute_sample_key(job.line, position)});
      counted_rows.push_back(values[row].data());
    }
    if (layer == 0) update_progress(batcher.get_chunk(rows.back()), locations.size());

    constexpr std::size_t kNeuronsPerTask = 256;  // Each neuron belongs to one task, so its sums keep one order.
    const std::size_t task_count = ceil_div(values.column_count, kNeuronsPerTask);
    const std::size_t base = layer * values.column_count;  // The global index of the layer's first neuron.
    engine.context().thread_pool().parallel_for(task_count, [&](std::size_t task, std::size_t /*thread*/) {
      const std::size_t first = task * kNeuronsPerTask;
      const std::size_t count = std::min(kNeuronsPerTask, values.column_count - first);
      for (std::size_t i = 0; i < locations.size(); ++i)
        add_row({counted_rows[i] + first, count}, base + first, locations[i]);
      add_to_histograms(counted_rows, base, first, count);
      for (std::size_t neuron = first; neuron < first + count; ++neuron) fill_contexts(recent_[layer], base, neuron);
    });
    recent_[layer].keep_last_rows(values.column_count);
  }

  Engine& engine;
  Tokenizer tokenizer;
  Atlas atlas;
  ScanProgress progress;
  std::size_t submitted_count = 0;
  WindowBatcher batcher;

 private:
  struct TokenLocation {
    std::shared_ptr<const Passage> passage;
    Token token;
    std::size_t position;
    std::uint64_t sample_key;
  };

  void update_progress(const WindowBatcher::Chunk& last, std::size_t token_count) {
    atlas.header.token_count += token_count;
    const bool is_done = last.end == last.job->tokens.size();
    const auto& job = static_cast<const ScanJob&>(*last.job);
    progress.document_count = job.submission_index + (is_done ? 1 : 0);
    progress.position = is_done ? 0 : std::max(last.end, job.resume_position);
  }

  void add_row(std::span<const float> values, std::size_t first, const TokenLocation& location) {
    double* __restrict sums = &progress.sums[first];
    double* __restrict squares = &progress.squares[first];
    for (std::size_t i = 0; i < values.size(); ++i) {
      const double value = values[i];
      sums[i] += value;
      squares[i] += value * value;
    }
    const float* thresholds = &skip_threshold_[first];
    const float cap = location.sample_key < kLowSampleKey ? kSampleIntervalEdges[0] : INFINITY;
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (!(values[i] <= std::min(thresholds[i], cap))) [[unlikely]] {
        insert_example(values[i], first + i, location);
      }
    }
  }

  void insert_example(float value, std::size_t neuron, const TokenLocation& location) {
    if (!std::isfinite(value)) engine.context().throw_non_finite();
    NeuronRecord& record = atlas.neurons[neuron];
    const std::size_t interval = get_sample_interval(value);
    const auto keeps_candidate = [&](const Example& sample) {
      return get_sample_interval(sample.value) != interval ||
             location.sample_key < compute_sample_key(sample.line, sample.position);
    };
    const bool is_sample = interval > 0 && std::ranges::all_of(record.random_examples, keeps_candidate);
    if (!is_sample && value <= top_k_threshold_[neuron]) return;
    Example example{value,           location.token, location.passage->line, location.position, location.passage->start,
                    location.passage};
    example.context_activations.fill(NAN);
    if (is_sample) record.insert_random_example(example);
    if (value > top_k_threshold_[neuron]) record.insert_top_k(std::move(example), atlas.header.max_examples);
    lacks_context_[neuron] = 1;
    update_thresholds(neuron);
  }

  void update_thresholds(std::size_t neuron) {
    const NeuronRecord& record = atlas.neurons[neuron];
    top_k_threshold_[neuron] =
        record.examples.size() == atlas.header.max_examples ? record.examples.back().value : -INFINITY;
    std::size_t settled_interval_count = 0;  // The lowest intervals, whose samples only a low key can replace.
    for (const Example& sample : record.random_examples) {
      if (get_sample_interval(sample.value) != settled_interval_count + 1 ||
          compute_sample_key(sample.line, sample.position) >= kLowSampleKey)
        break;
      ++settled_interval_count;
    }
    skip_threshold_[neuron] = std::min(top_k_threshold_[neuron], settled_interval_count < kSampleIntervalEdges.size()
                                                                     ? kSampleIntervalEdges[settled_interval_count]
                                                                     : INFINITY);
  }

  void add_to_histograms(std::span<const float* const> rows, std::size_t base, std::size_t first, std::size_t count) {
    std::array<float, kHistogramEdges.size() * kLanes> above{};
    for (std::size_t column = first; column < first + count; ++column) {
      const std::size_t lane = column % kLanes;
      if (lane == 0) {
        engine.context().kernels().count_above(rows.data(), rows.size(), column, kHistogramEdges.data(),
                                               kHistogramEdges.size(), above.data());
      }
      NeuronRecord& record = atlas.neurons[base + column];
      record.active_count += static_cast<std::size_t>(above[kLanes + lane]);  // The second edge is 0.
      for (std::size_t bin = 0, remaining_count = rows.size(); remaining_count > 0; ++bin) {
        const auto above_count =
            bin < kHistogramEdges.size() ? static_cast<std::size_t>(above[bin * kLanes + lane]) : 0;
        record.histogram[bin] += std::exchange(remaining_count, above_count) - above_count;
      }
    }
  }

  /// Context activations are copied last, because most examples are evicted within their own forward pass.
  void fill_contexts(const RecentRows& recent, std::size_t base, std::size_t neuron) {
    if (std::exchange(lacks_context_[base + neuron], 0) == 0) return;
    NeuronRecord& record = atlas.neurons[base + neuron];
    for (auto* examples : {&record.examples, &record.random_examples}) {
      for (Example& example : *examples) {
        if (std::isnan(example.activations().back()) && !recent.fill_context(example, neuron))
          lacks_context_[base + neuron] = 1;
      }
    }
  }

  // Per-neuron state, stored apart from the atlas so that the inner loop vectorizes.
  std::vector<float> top_k_threshold_;  // The activation that a new max-activating example must exceed.
  std::vector<float> skip_threshold_;   // Activations up to this value are skipped, unless the sample key is low.
  std::vector<char> lacks_context_;     // Whether an example still lacks context activations.
  std::vector<RecentRows> recent_;      // The recent activation rows of each layer.
};

Scanner::Scanner(Engine& engine, const Tokenizer& tokenizer, Provenance provenance, const ScanOptions& options)
    : accumulator_(std::make_unique<StatsAccumulator>(engine, tokenizer, std::move(provenance), options)) {}
Scanner::~Scanner() = default;
void Scanner::drain() { accumulator_->batcher.drain(); }
void Scanner::save(const WriteCallback& write) const {
  write_atlas(accumulator_->atlas, &accumulator_->progress, write);
}

EncodedDocument Scanner::prepare(Document document) const {
  EncodedDocument encoded =
      encode(accumulator_->tokenizer, std::move(document), accumulator_->atlas.header.provenance.text);
  check_tokens(accumulator_->engine.config(), encoded.ids);
  return encoded;
}

void Scanner::submit(EncodedDocument encoded, std::function<void()> on_done) {
  StatsAccumulator& accumulator = *accumulator_;
  const auto job = std::make_shared<ScanJob>();
  job->line = encoded.document.line;
  job->edit_positions = encoded.document.edit_positions;
  job->position_context = encoded.get_position_context();
  job->passages.resize(ceil_div(encoded.ids.size(), kPassageTokens));
  job->tokens = std::move(encoded.ids);
  if (accumulator.submitted_count == accumulator.progress.document_count)
    job->resume_position = accumulator.progress.position;
  job->result_begin = job->resume_position - std::min(job->resume_position, Example::kTokensBefore);
  job->on_done = std::move(on_done);
  job->submission_index = accumulator.submitted_count++;
  accumulator.batcher.submit(job);
}

std::size_t Scanner::restore(const Path& path, std::size_t skipped_line_count) {
  AtlasReader reader(path, &accumulator_->engine.model(), skipped_line_count);
  Atlas saved = reader.read_all();
  if (reader.progress.sums.size() != saved.neurons.size()) fail("{} is not a scan checkpoint", path.string());
  accumulator_->atlas.neurons = std::move(saved.neurons);
  accumulator_->atlas.header.token_count = saved.header.token_count;
  accumulator_->progress = std::move(reader.progress);
  accumulator_->index_records();
  return accumulator_->submitted_count = accumulator_->progress.document_count;
}

Atlas Scanner::finish(const Corpus* corpus) {
  Atlas& atlas = accumulator_->atlas;
  if (const auto shard = corpus != nullptr ? corpus->shard() : std::nullopt) {
    atlas.header.shards = {shard->to_string()};
    atlas.header.corpus_checksum = corpus->checksum();
  } else if (atlas.header.token_count == 0) {
    fail("scan requires a document of at least 2 tokens, because position 0 is excluded");
  }
  const auto count = static_cast<double>(atlas.header.token_count);
  for (std::size_t i = 0; i < atlas.neurons.size(); ++i) {
    NeuronRecord& record = atlas.neurons[i];
    while (record.histogram.size() > 1 && record.histogram.back() == 0) record.histogram.pop_back();
    if (count == 0) continue;
    record.mean = accumulator_->progress.sums[i] / count;
    record.variance = std::max(0.0, accumulator_->progress.squares[i] / count - record.mean * record.mean);
    record.max = record.examples.front().value;
  }
  return std::move(atlas);
}

}  // namespace gpt2
