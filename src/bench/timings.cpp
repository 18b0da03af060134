#include "bench/timings.hpp"

#include "generation/batch.hpp"
#include "gpt2/score.hpp"
#include "util/mix.hpp"
#include "util/stopwatch.hpp"

namespace gpt2 {
namespace {

Tokens make_random_tokens(const Config& config, std::size_t count, std::size_t seed) {
  Tokens tokens(count);
  for (std::size_t i = 0; i < count; ++i) tokens[i] = static_cast<Token>(mix_hash(seed, i) % config.vocab_size);
  return tokens;
}

/// Adds the minimum bytes and FLOPs of a pass over `row_count` tokens after `position` in each sequence.
void add_pass_cost(const Engine& engine, std::size_t batch_size, std::size_t position, std::size_t row_count,
                   std::size_t output_count, Timing& timing) {
  const Config& config = engine.config();
  const Precision precision = engine.options().precision;
  const std::size_t block_size = config.hidden_size * (4 * config.hidden_size + 2 * config.intermediate_size);
  const std::size_t lm_head_size = config.hidden_size * config.vocab_size;
  const bool uses_int4_head = row_count == 1 && precision == Precision::int8;
  const std::size_t weight_count = config.layer_count * block_size + lm_head_size / (uses_int4_head ? 2 : 1);
  timing.bytes += get_bytes_per_weight(precision) * static_cast<double>(weight_count) +
                  static_cast<double>(batch_size * KvCache::compute_size_bytes(config, position));
  // In the last block, a row that needs no logits stops at its key and value.
  const std::size_t weight_products =
      row_count * ((config.layer_count - 1) * block_size + 2 * config.hidden_size * config.hidden_size) +
      output_count * (block_size - 2 * config.hidden_size * config.hidden_size + lm_head_size);
  const std::size_t attention_products =
      (row_count * (config.layer_count - 1) + output_count) * config.hidden_size * (2 * position + row_count);
  const double products_per_fma = get_products_per_fma(engine.context().kernels(), precision);
  timing.flops += 2 * static_cast<double>(batch_size) *
                  (static_cast<double>(weight_products) / products_per_fma + static_cast<double>(attention_products));
}

}  // namespace

MachineLimits::MachineLimits(const Engine& engine) {
  const EngineContext& context = engine.context();
  std::vector<std::string_view> chunks;
  double bytes = 0;
  engine.load_weights();
  for (const std::string_view range : context.transformer().arena.get_allocated_ranges()) {
    constexpr std::size_t kChunkBytes = std::size_t{4} << 20;
    for (std::size_t offset = 0; offset < range.size(); offset += kChunkBytes)
      chunks.push_back(range.substr(offset, kChunkBytes));
    bytes += static_cast<double>(range.size());
  }
  std::vector<double> flop_counts(context.thread_pool().size());
  for (int iteration = 0; iteration < 5; ++iteration) {
    Stopwatch stopwatch;
    context.thread_pool().parallel_for(chunks.size(), [&](std::size_t chunk, std::size_t /*thread*/) {
      context.kernels().read_memory(reinterpret_cast<const unsigned char*>(chunks[chunk].data()), chunks[chunk].size());
    });
    bytes_per_second = std::max(bytes_per_second, bytes / stopwatch.elapsed_seconds());
    stopwatch.restart();
    context.thread_pool().parallel_for(flop_counts.size(), [&](std::size_t task, std::size_t /*thread*/) {
      constexpr double kSeconds = 0.03;
      for (flop_counts[task] = 0; flop_counts[task] == 0 || stopwatch.elapsed_seconds() < kSeconds;)
        flop_counts[task] += context.kernels().run_peak_flops(50'000);
    });
    flops = std::max(flops, std::accumulate(flop_counts.begin(), flop_counts.end(), 0.0) / stopwatch.elapsed_seconds());
  }
}

Timing time_prefill(Engine& engine, std::size_t token_count) {
  const Tokens prompt = make_random_tokens(engine.config(), token_count, 0);
  KvCache cache(engine.config(), token_count);
  Timing timing;
  for (int iteration = 0; iteration < 2; ++iteration) {  // The first iteration faults in the KV cache.
    cache.resize(0);
    const Stopwatch stopwatch;
    const SequenceInput input{&cache, prompt};
    engine.compute_logits(engine.forward({&input, 1}));
    timing = {static_cast<double>(token_count), stopwatch.elapsed_seconds()};
  }
  add_pass_cost(engine, 1, 0, token_count, 1, timing);
  return timing;
}

Timing time_decode(Engine& engine, const Tokenizer& tokenizer, std::size_t batch_size, std::size_t position,
                   std::size_t step_count) {
  const SamplingParams greedy = resolve_sampling_params(engine.config(), tokenizer, {.sampler = {.temperature = 0}}, 0);
  std::vector<Sequence> sequences(batch_size);
  for (std::size_t i = 0; i < batch_size; ++i) {
    sequences[i].params = &greedy;
    sequences[i].tokens() = make_random_tokens(engine.config(), position + 1, i);
    sequences[i].cache().reset(engine.config(), position + step_count);
    const SequenceInput prompt = sequences[i].create_input(position, 0);
    if (position > 0) engine.forward({&prompt, 1});
  }
  Timing timing{static_cast<double>(batch_size * step_count)};
  const Stopwatch stopwatch;
  for (std::size_t step = 0; step < step_count; ++step) {
    Batch batch;
    for (Sequence& sequence : sequences) batch.add(sequence, 1, 1);
    for (const Batch::Entry& entry : batch.run(engine, {}))
      entry.sequence->tokens().push_back(entry.sampled_tokens[0].token);
    add_pass_cost(engine, batch_size, position + step, 1, 1, timing);
  }
  timing.seconds = stopwatch.elapsed_seconds();
  return timing;
}

Timing time_score(Engine& engine, const Tokenizer& tokenizer, std::size_t token_count) {
  const Stopwatch stopwatch;
  score(engine, tokenizer, make_random_tokens(engine.config(), token_count, 0),
        {.windows = {token_count, token_count}});
  Timing timing{static_cast<double>(token_count), stopwatch.elapsed_seconds()};
  add_pass_cost(engine, 1, 0, token_count, token_count, timing);
  return timing;
}

Timing time_choices(Engine& engine, const Tokenizer& tokenizer, std::size_t choice_count) {
  const std::size_t prefix_size = engine.config().context_length * 600 / 1024;
  const Stopwatch stopwatch;
  Scorer scorer(engine, tokenizer);
  for (std::size_t choice = 1; choice <= choice_count; ++choice) {
    Tokens tokens = make_random_tokens(engine.config(), prefix_size, 0);
    std::ranges::copy(make_random_tokens(engine.config(), 3, choice), std::back_inserter(tokens));
    scorer.submit(tokens, prefix_size, [](const Scores& /*scores*/) {});
  }
  scorer.drain();
  return {1, stopwatch.elapsed_seconds()};
}

Timing time_generate(Engine& engine, const Tokenizer& tokenizer, const std::vector<Tokens>& prompts,
                     const GenerateOptions& options) {
  Timing timing;
  const Stopwatch stopwatch;
  Generator generator(engine, tokenizer, options);
  for (std::size_t i = 0; i < prompts.size(); ++i) {
    generator.submit({prompts[i], i + 1, [&](std::vector<Completion>& samples) {
                        timing.tokens += static_cast<double>(samples[0].ids.size());
                      }});
    generator.drain();
  }
  timing.seconds = stopwatch.elapsed_seconds();
  return timing;
}

}  // namespace gpt2
