#include "engine/window_batcher.hpp"

#include <algorithm>

#include "util/fail.hpp"

namespace gpt2 {

SlidingWindow SlidingWindow::resolve(const Config& config, bool computes_last_token) const {
  const std::size_t size = window > 0 ? window : config.context_length;
  if (size > config.context_length + (computes_last_token ? 0 : 1))
    fail<UsageError>("window ({}) exceeds the model's context of {} tokens", size, config.context_length);
  if (stride > size) fail<UsageError>("stride ({}) exceeds window ({}) and would skip tokens", stride, size);
  return {size, stride > 0 ? stride : std::max<std::size_t>(1, size / 2)};
}

WindowBatcher::WindowBatcher(Engine& engine, Options options)
    : engine_(engine),
      options_(std::move(options)),
      all_hooks_(options_.result_hook != nullptr ? followed_by(options_.hooks, *options_.result_hook)
                                                 : options_.hooks) {
  options_.windows = options_.windows.resolve(engine.config(), options_.computes_last_token);
  options_.end_layer = std::min(options_.end_layer, engine.config().layer_count);
}

void WindowBatcher::submit(const std::shared_ptr<Job>& job) {
  const std::size_t size = job->tokens.size();
  job->position_context.last_position = std::min(job->position_context.last_position, size - 1);
  bool is_first = true;
  for (std::size_t position_offset = 0, covered_end = 0; covered_end < size;
       position_offset += options_.windows.stride) {
    std::size_t result_begin = covered_end;
    std::size_t end = covered_end = std::min(size, position_offset + options_.windows.window);
    if (options_.result_source == ResultSource::predictions) {
      result_begin = std::max(result_begin, position_offset + 1) - 1;
      if (end < size) --end;  // The last row would predict a token outside the window.
    }
    result_begin = std::max(result_begin, job->result_begin);
    end = std::min(end, job->result_end);
    if (result_begin < end) add_window(job, position_offset, result_begin, end, std::exchange(is_first, false));
  }
  steps_.push_back({{job}, nullptr, nullptr, false, true});
  if (token_count_ == options_.max_batched_tokens || steps_.size() > 2 * options_.max_batched_tokens) drain();
}

/// Returns the longest reusable prefix of `window`. Its first `context_count` tokens need only keys and values; later
/// ones also need cached results.
PrefixMatch WindowBatcher::find_reusable_prefix(const CachedPrefix& window, std::size_t context_count) {
  const auto count_reusable = [&](const CachedPrefix& prefix, std::size_t common_count) {
    const bool has_results = !options_.result_kind.empty() && prefix.result_kind == options_.result_kind &&
                             prefix.first_result <= context_count;
    // A prediction's result also depends on the next token, which must match too.
    const std::size_t result_count =
        options_.result_source == ResultSource::predictions && common_count > 0 ? common_count - 1 : common_count;
    return std::max(std::min(common_count, context_count), has_results ? result_count : 0);
  };
  constexpr std::size_t kMaxInFlightCandidates = 64;
  const auto candidates = std::span(in_flight_).last(std::min(in_flight_.size(), kMaxInFlightCandidates));
  return engine_.context().prefix_cache().find_longest_prefix(window.tokens, window.cache_key, candidates,
                                                              count_reusable);
}

void WindowBatcher::add_window(const std::shared_ptr<Job>& job, std::size_t position_offset, std::size_t result_begin,
                               std::size_t end, bool use_prefix_cache) {
  constexpr std::size_t kMaxResultBytes = std::size_t{96} << 20;
  if (token_count_ == options_.max_batched_tokens) drain();
  const auto window = std::make_shared<CachedPrefix>();
  window->tokens.assign(&job->tokens[position_offset], job->tokens.data() + end);
  if (use_prefix_cache)
    window->cache_key = make_cache_key(options_.hooks, job->position_context, position_offset, options_.end_layer);
  const PrefixMatch match = find_reusable_prefix(*window, result_begin - position_offset);
  window->cache = match.fork_cache(engine_.config(), end - position_offset);
  for (const auto& hook : options_.hooks)
    hook->on_prefix_reused(position_offset, position_offset + match.token_count, job->position_context);

  const std::size_t result_bytes = (end - result_begin) * job->floats_per_result * sizeof(float);
  if (window->cache_key && !options_.result_kind.empty() && result_bytes <= kMaxResultBytes) {
    window->result_kind = options_.result_kind;
    window->first_result = result_begin - position_offset;
    window->results = AlignedBuffer::allocate_pooled(result_bytes);
  }
  std::size_t begin = position_offset + match.token_count;
  if (result_begin < begin) steps_.push_back({{job, position_offset, result_begin, begin}, window, match.prefix});

  while (begin < end) {
    if (token_count_ == options_.max_batched_tokens) drain();
    const std::size_t count = std::min(end - begin, options_.max_batched_tokens - token_count_);
    Step& step = steps_.emplace_back(
        Step{{job, position_offset, std::clamp(result_begin, begin, begin + count), begin + count}, window});
    computed_chunks_.push_back(&step);
    batch_.push_back({&window->cache, std::span(job->tokens).subspan(begin, count),
                      options_.result_source == ResultSource::predictions ? step.end - step.result_begin : 0,
                      position_offset, job->position_context});
    token_count_ += count;
    begin += count;
  }
  steps_.back().ends_window = true;
  if (window->cache_key) in_flight_.push_back({window, window->tokens.size()});
}

void WindowBatcher::drain() {
  const auto clear_batch = [&] {
    steps_.clear();
    in_flight_.clear();
    batch_.clear();
    computed_chunks_.clear();
    token_count_ = 0;
  };
  try {
    run_batch();
    for (const Step& step : steps_) deliver_results(step);
    if (options_.on_progress && !steps_.empty() && !steps_.back().ends_job)
      options_.on_progress(steps_.back().end, steps_.back().job->tokens.size());
  } catch (...) {
    clear_batch();
    throw;
  }
  clear_batch();
}

void WindowBatcher::run_batch() {
  if (batch_.empty()) return;
  const auto count_floats = [](const Chunk* chunk) {
    return (chunk->end - chunk->result_begin) * chunk->job->floats_per_result;
  };
  std::size_t float_count = 0;
  for (const Chunk* chunk : computed_chunks_) float_count += count_floats(chunk);
  results_.reserve(float_count * sizeof(float));
  for (float* next = results_.as<float>(); Chunk * chunk : computed_chunks_)
    chunk->results = std::exchange(next, next + count_floats(chunk));

  const Chunk& last = *computed_chunks_.back();
  const std::size_t remaining_count = std::min(last.job->tokens.size(), last.job->result_end) - last.end;
  engine_.context().expect_passes((token_count_ + remaining_count) / token_count_);
  const MatrixView hidden = engine_.forward(batch_, all_hooks_, {0, options_.end_layer});
  if (options_.compute_results) options_.compute_results(computed_chunks_, hidden);
}

void WindowBatcher::deliver_results(const Step& step) {
  Job& job = *step.job;
  if (step.ends_job) return job.finish();
  const auto get_cached_results = [&](const CachedPrefix& window) {
    return window.results.as<float>() +
           (step.result_begin - step.position_offset - window.first_result) * job.floats_per_result;
  };
  if (const std::size_t count = step.end - step.result_begin; count > 0) {
    const float* results = step.cached_source ? get_cached_results(*step.cached_source) : step.results;
    if (!step.window->result_kind.empty())
      std::copy_n(results, count * job.floats_per_result, get_cached_results(*step.window));
    job.consume_results(step.result_begin, count, results);
  }
  if (step.ends_window) engine_.context().prefix_cache().insert(step.window);
}

}  // namespace gpt2
