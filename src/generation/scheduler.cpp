// Continuous batching. A request waits until the batch has capacity, and each of its samples then runs as a sequence.

#include <deque>
#include <list>
#include <utility>

#include "generation/batch.hpp"
#include "generation/beam_search.hpp"
#include "generation/chunk_sizer.hpp"
#include "generation/speculative.hpp"
#include "gpt2/generate.hpp"
#include "tokenizer/detokenizer.hpp"
#include "util/fail.hpp"
#include "util/stopwatch.hpp"

namespace gpt2 {

constexpr std::size_t kMaxSequences = 36;
constexpr std::size_t kMaxKvCacheBytes = std::size_t{1280} << 20;  // Of all running sequences.
constexpr std::size_t kMaxPendingRequests = 1024;                  // Finished ones wait for the earlier ones.

struct RequestState {
  Request request;
  SamplingParams params;
  std::vector<Completion> completions = std::vector<Completion>(params.options.samples);
  std::size_t started_count = 0;
  std::size_t finished_count = 0;
  std::string pending_text{};  // Not yet passed to `on_text`.
  bool has_failed = false;

  [[nodiscard]] bool is_cancelled() const {
    return has_failed || (params.options.is_cancelled && params.options.is_cancelled());
  }
  [[nodiscard]] bool is_finished() const { return finished_count == completions.size(); }
};

struct RunningSequence : Sequence {
  RequestState* state = nullptr;
  std::size_t sample_index = 0;
  StreamingDetokenizer detokenizer;
  bool is_finished = false;

  [[nodiscard]] Completion& completion() const { return state->completions[sample_index]; }
};

class Generator::Scheduler {
 public:
  Scheduler(Engine& engine, Tokenizer tokenizer, GenerateOptions defaults)
      : engine_(engine), tokenizer_(std::move(tokenizer)), defaults_(std::move(defaults)) {
    resolve_sampling_params(config_, tokenizer_, defaults_, 0);  // Rejects invalid defaults before the first request.
  }

  [[nodiscard]] EncodedDocument encode_prompt(Document document, const TextOptions& options, bool truncate) const {
    EncodedDocument prompt = encode(tokenizer_, std::move(document), options);
    if (truncate && prompt.ids.size() > config_.context_length) {
      prompt.document.ids.emplace(
          prompt.ids.end() - static_cast<std::ptrdiff_t>(config_.context_length - prompt.context_token_count),
          prompt.ids.end());
      prompt = encode(tokenizer_, std::move(prompt.document),
                      {prompt.context_token_count > 0 ? BosPolicy::always : BosPolicy::never});
    }
    if (prompt.ids.empty()) prompt = encode(tokenizer_, std::move(prompt.document), {.bos = BosPolicy::if_empty});
    static_cast<void>(validate_request(prompt.ids, defaults_));
    prompt.document.text.resize(prompt.document.text.size() - get_incomplete_character(tokenizer_, prompt.ids).size());
    return prompt;
  }

  void enqueue(Request request) {
    if (request.prompt.empty()) request.prompt = {tokenizer_.bos_token()};
    SamplingParams params = validate_request(request.prompt, request.options ? *request.options : defaults_);
    if (!request.options && defaults_.is_cancelled) params.options.is_cancelled = std::ref(defaults_.is_cancelled);
    requests_.push_back({std::move(request), std::move(params)});
    waiting_.push_back(&requests_.back());
    admit_waiting();
  }

  void submit(Request request) {
    for (enqueue(std::move(request)); is_full() || requests_.size() > kMaxPendingRequests; admit_waiting()) step();
    deliver_finished();
  }

  [[nodiscard]] bool is_full() const { return !waiting_.empty(); }

  bool step() {
    admit_waiting();
    finish_cancelled();
    try {
      if (!running_.empty()) run_batch();
    } catch (const AllTokensBannedError& error) {
      const auto state =
          std::ranges::find(requests_, error.sampler, [](const RequestState& entry) { return &entry.params.sampler; });
      if (state == requests_.end() || !state->request.on_error) throw;
      state->has_failed = true;
      state->request.on_error(error);
    }
    deliver_finished();
    return !requests_.empty();
  }

  [[nodiscard]] DraftTokenCounts get_draft_token_counts() const { return speculative_decoder_.counts(); }

 private:
  [[nodiscard]] SamplingParams validate_request(const Tokens& prompt, const GenerateOptions& options) const {
    check_tokens(config_, prompt);
    if (prompt.size() > config_.context_length) {
      fail(
          "the prompt has {} tokens, but the context length is {}; shorten it, or use the truncate option to keep its "
          "end",
          prompt.size(), config_.context_length);
    }
    if (!options.hooks.empty() && options.hooks != defaults_.hooks)
      fail<UsageError>("hooks apply to the whole batch, so a request's hooks must be empty or those of the Generator");
    SamplingParams params = resolve_sampling_params(config_, tokenizer_, options, prompt.size());
    if (options.beams > 1) check_beam_search_fits(config_, prompt.size(), params.options);
    return params;
  }

  /// Starts the samples of `waiting_`, in order, until the batch is full.
  void admit_waiting() {
    while (!waiting_.empty()) {
      RequestState& state = *waiting_.front();
      const std::size_t prompt_size = state.request.prompt.size();
      const std::size_t capacity =
          prompt_size + std::min(state.params.options.max_tokens, config_.context_length - prompt_size);
      std::size_t cache_bytes = KvCache::compute_size_bytes(config_, capacity);
      for (const auto& sequence : running_) cache_bytes += sequence->cache().size_bytes();
      if (!running_.empty() && (running_.size() == kMaxSequences || cache_bytes > kMaxKvCacheBytes)) return;
      start_sequence(state, capacity);
      if (++state.started_count == state.completions.size()) waiting_.pop_front();
    }
  }

  void start_sequence(RequestState& state, std::size_t capacity) {
    const GenerateOptions& options = state.params.options;
    auto sequence = std::make_unique<RunningSequence>();
    sequence->state = &state;
    sequence->params = &state.params;
    sequence->tokens() = state.request.prompt;
    sequence->prompt_size = state.request.prompt.size();
    sequence->sample_index = state.started_count;
    sequence->random_key = {options.seed, state.request.line, state.request.first_sample_index + state.started_count};
    sequence->position_context = {sequence->prompt_size - 1, state.request.at.get()};
    sequence->detokenizer =
        StreamingDetokenizer(options.stop, get_incomplete_character(tokenizer_, sequence->tokens()));
    if (options.scores_prompt)
      sequence->prompt_scorer.emplace(*sequence->prefix, std::min(*options.logprobs, config_.vocab_size));
    if (options.max_tokens == 0 && !options.scores_prompt) return finish_sequence(*sequence, FinishReason::length);
    if (options.beams == 1) {
      allocate_cache(*sequence, capacity, running_);
      return running_.push_back(std::move(sequence));
    }

    // Beam search runs to its end at once, so it cannot share rows that the running sequences have yet to compute.
    if (state.is_cancelled()) return finish_sequence(*sequence, FinishReason::cancelled);
    allocate_cache(*sequence, sequence->prompt_size, {});
    sequence->completion() = run_beam_search(engine_, defaults_.hooks, *sequence);
    for (const Token token : sequence->completion().ids)
      emit_text(*sequence, sequence->detokenizer.push(tokenizer_.get_token_bytes(token)));
    finish_sequence(*sequence, sequence->completion().finish);
  }

  /// Forks the KV cache of the longest matching prefix in the prefix cache or among the prompts of `predecessors`. The
  /// last prompt token is always computed, because its row gives the first logits.
  void allocate_cache(Sequence& sequence, std::size_t capacity,
                      std::span<const std::unique_ptr<RunningSequence>> predecessors) {
    std::vector<PrefixMatch> in_flight;
    for (const auto& other : predecessors) {
      if (other->position_offset == 0) in_flight.push_back({other->prefix, other->prompt_size});
    }
    sequence.prefix->cache_key = make_cache_key(defaults_.hooks, sequence.position_context, 0, config_.layer_count);
    PrefixCache& prefix_cache = engine_.context().prefix_cache();
    const PrefixMatch cached =
        sequence.prompt_scorer
            ? sequence.prompt_scorer->find_longest_prefix(prefix_cache, in_flight)
            : prefix_cache.find_longest_prefix(std::span(sequence.tokens()).first(sequence.prompt_size - 1),
                                               sequence.prefix->cache_key, in_flight);
    sequence.cache() = cached.fork_cache(config_, capacity);
    for (const auto& hook : defaults_.hooks) hook->on_prefix_reused(0, cached.token_count, sequence.position_context);
  }

  void finish_cancelled() {
    bool has_cancelled_prefill = false;
    for (std::size_t i = 0; i < running_.size();) {
      RunningSequence& sequence = *running_[i];
      const bool is_in_prefill = sequence.count_generated_tokens() == 0;
      if (sequence.state->is_cancelled()) {
        finish_sequence(sequence, FinishReason::cancelled);
        remove_finished();
        has_cancelled_prefill = has_cancelled_prefill || is_in_prefill;
        continue;
      }
      // A later prompt may share rows that will now never be computed.
      if (has_cancelled_prefill && is_in_prefill)
        allocate_cache(sequence, sequence.cache().capacity(), std::span(running_).first(i));
      ++i;
    }
  }

  /// The sampling loop's body. For one sequence without speculative decoding, it reduces to:
  ///
  ///     hidden = forward(uncomputed tokens)     the prompt (prefill), and then one token per step (decode)
  ///     token = sample(logits(hidden))
  ///     tokens.push_back(token)
  void run_batch() try {
    std::vector<Sequence*> sequences(running_.size());
    std::ranges::transform(running_, sequences.begin(), &std::unique_ptr<RunningSequence>::get);
    const bool is_chunked = should_chunk_prefill();
    const double tokens_per_pass = is_chunked ? 1 : speculative_decoder_.propose_tokens(sequences);
    engine_.context().expect_passes(
        static_cast<std::size_t>(static_cast<double>(count_remaining_steps()) / tokens_per_pass));
    Batch batch = schedule_batch(is_chunked ? chunk_sizer_.get_token_count() + running_.size() : kMaxBatchedTokens);
    const Stopwatch stopwatch;
    const auto entries = batch.run(engine_, defaults_.hooks);
    chunk_sizer_.record_pass(batch.count_tokens(), stopwatch.elapsed_seconds());
    const ReentrancyGuard guard(engine_);  // A callback must not run the engine while the batch is half accepted.
    for (const Batch::Entry& entry : entries) {
      if (!entry.sampled_tokens.empty()) accept_tokens(static_cast<RunningSequence&>(*entry.sequence), entry);
    }
    remove_finished();
  } catch (...) {
    remove_finished();
    reset_caches();
    throw;
  }

  /// While a stream decodes, a pass that has a prompt is kept short, and drafts nothing. Results do not depend on that.
  [[nodiscard]] bool should_chunk_prefill() const {
    const auto is_in_prefill = [](const auto& sequence) { return sequence->count_generated_tokens() == 0; };
    const auto is_streaming = [&](const auto& sequence) {
      return sequence->state->request.on_update && !is_in_prefill(sequence);
    };
    return std::ranges::any_of(running_, is_in_prefill) && std::ranges::any_of(running_, is_streaming);
  }

  /// Sequences in prefill do not count, so that packing the weights does not delay the first token.
  [[nodiscard]] std::size_t count_remaining_steps() const {
    std::size_t step_count = 0;
    for (const auto& sequence : running_) {
      if (const std::size_t count = sequence->count_generated_tokens(); count > 0)
        step_count = std::max(step_count, sequence->params->options.max_tokens - count);
    }
    return std::min(step_count, config_.context_length);  // max_tokens may be SIZE_MAX.
  }

  /// Takes from each running sequence a chunk of its prompt, or its last token and its draft tokens.
  Batch schedule_batch(std::size_t token_budget) {
    Batch batch;
    for (const auto& sequence : running_) {
      const std::size_t uncomputed_count = sequence->get_uncomputed_tokens().size();
      const std::size_t output_count = 1 + sequence->draft_count;
      // Prefill is strictly in order, because a prompt may share the KV cache of any earlier one.
      const bool is_decoding = uncomputed_count == output_count && sequence->count_generated_tokens() > 0;
      const std::size_t token_count = is_decoding ? uncomputed_count : std::min(uncomputed_count, token_budget);
      if (token_count > 0) batch.add(*sequence, token_count, token_count == uncomputed_count ? output_count : 0);
      token_budget -= std::min(token_budget, token_count);
    }
    return batch;
  }

  /// Appends the sampled tokens, up to and including the first that differs from its draft token.
  void accept_tokens(RunningSequence& sequence, const Batch::Entry& entry) {
    const Tokens draft_tokens = sequence.pop_draft_tokens(sequence.draft_count);
    if (sequence.prompt_scorer) sequence.prompt_scorer->finish(sequence.completion());
    sequence.prompt_scorer.reset();
    if (sequence.params->options.max_tokens == 0) finish_sequence(sequence, FinishReason::length);
    for (std::size_t i = 0; !sequence.is_finished; ++i) {
      const Token token = entry.sampled_tokens[i].token;
      append_token(sequence, token, entry.logprobs[i]);
      if (i == draft_tokens.size()) break;
      speculative_decoder_.record_verification(draft_tokens[i] == token);
      if (draft_tokens[i] != token) break;
    }
    if (!sequence.is_finished) {
      sequence.history_index.extend(sequence.tokens(), sequence.prompt_size, sequence.params->options.sampler);
      sequence.rollback_rejected_tokens();
      shift_context_if_full(sequence);
    } else if (sequence.position_offset == 0) {
      sequence.tokens().pop_back();  // It may be uncomputed.
      engine_.context().prefix_cache().insert(sequence.prefix);
    }
  }

  void append_token(RunningSequence& sequence, Token token, const StepLogprobs& logprobs) {
    const SamplingParams& params = *sequence.params;
    if (params.append_token(token, logprobs, sequence.completion())) {
      sequence.tokens().push_back(token);
      emit_text(sequence, sequence.detokenizer.push(tokenizer_.get_token_bytes(token)));
    }
    if (sequence.detokenizer.is_stopped()) return finish_sequence(sequence, FinishReason::stop);
    if (params.is_eos(token)) return finish_sequence(sequence, FinishReason::eos);
    if (sequence.count_generated_tokens() == params.options.max_tokens)
      return finish_sequence(sequence, FinishReason::length);
    if (sequence.state->is_cancelled()) return finish_sequence(sequence, FinishReason::cancelled);
    emit_update(sequence);
  }

  /// Keys depend on absolute positions, so the newer half of a full context is recomputed from position 0.
  void shift_context_if_full(RunningSequence& sequence) const {
    if (sequence.tokens().size() - sequence.position_offset <= config_.context_length) return;
    sequence.position_offset = sequence.tokens().size() - std::max<std::size_t>(1, config_.context_length / 2);
    sequence.cache().resize(0);
    ++sequence.completion().context_shifts;
  }

  /// Discards all KV caches, since some may share rows that will never be computed. Recomputing them is bit-exact.
  void reset_caches() {
    for (const auto& sequence : running_) {
      sequence->pop_draft_tokens(sequence->draft_count);
      sequence->cache().reset(config_, sequence->cache().capacity());
      if (sequence->prompt_scorer) sequence->prompt_scorer->discard_match();
      shift_context_if_full(*sequence);
    }
  }

  void finish_sequence(RunningSequence& sequence, FinishReason reason) {
    sequence.completion().finish = reason;
    sequence.is_finished = true;
    ++sequence.state->finished_count;
    emit_text(sequence, sequence.detokenizer.flush());
    emit_update(sequence);
  }

  void remove_finished() {
    std::erase_if(running_, [](const auto& sequence) { return sequence->is_finished; });
  }

  void emit_text(RunningSequence& sequence, const std::string& text) {
    sequence.completion().text += text;
    RequestState& state = *sequence.state;
    if (sequence.sample_index > 0 || !state.request.on_text) return;
    if (state.pending_text.append(text).empty() || callback_error_) return;
    run_callback([&] { state.request.on_text(std::exchange(state.pending_text, {})); });
  }

  void emit_update(const RunningSequence& sequence) {
    if (const auto& on_update = sequence.state->request.on_update)
      run_callback([&] { on_update(sequence.sample_index, sequence.completion(), sequence.is_finished); });
  }

  /// An exception is rethrown after the step, when every sequence is consistent.
  void run_callback(const auto& callback) {
    try {
      callback();
    } catch (...) {
      if (!callback_error_) callback_error_ = std::current_exception();
    }
  }

  /// Calls `on_done` of the finished requests, in the order of submission.
  void deliver_finished() {
    if (callback_error_) std::rethrow_exception(std::exchange(callback_error_, nullptr));
    requests_.remove_if([](const RequestState& state) {
      return state.is_finished() && !state.request.on_done && state.pending_text.empty();
    });
    while (!requests_.empty() && requests_.front().is_finished()) {
      if (RequestState& state = requests_.front(); !state.pending_text.empty())
        state.request.on_text(std::exchange(state.pending_text, {}));
      RequestState state = std::move(requests_.front());
      requests_.pop_front();
      if (state.request.on_done) state.request.on_done(state.completions);
    }
  }

  Engine& engine_;
  const Config& config_ = engine_.config();
  Tokenizer tokenizer_;
  GenerateOptions defaults_;
  SpeculativeDecoder speculative_decoder_{engine_, defaults_.hooks};
  std::list<RequestState> requests_;   // All that are not yet delivered, in the order of submission.
  std::deque<RequestState*> waiting_;  // Those with a sample that has not started.
  std::vector<std::unique_ptr<RunningSequence>> running_;
  std::exception_ptr callback_error_;
  ChunkSizer chunk_sizer_;
};

Generator::Generator(Engine& engine, const Tokenizer& tokenizer, GenerateOptions options)
    : scheduler_(std::make_unique<Scheduler>(engine, tokenizer, std::move(options))) {}
Generator::~Generator() = default;
void Generator::submit(Request request) { scheduler_->submit(std::move(request)); }
void Generator::enqueue(Request request) { scheduler_->enqueue(std::move(request)); }
bool Generator::is_full() const { return scheduler_->is_full(); }
bool Generator::step() { return scheduler_->step(); }
DraftTokenCounts Generator::get_draft_token_counts() const { return scheduler_->get_draft_token_counts(); }

EncodedDocument Generator::encode_prompt(Document document, const TextOptions& options, bool truncate) const {
  return scheduler_->encode_prompt(std::move(document), options, truncate);
}

void Generator::drain() {
  while (step()) {
  }
}

Completion generate(Engine& engine, const Tokenizer& tokenizer, std::string_view prompt,
                    const GenerateOptions& options) {
  Completion result;
  Generator generator(engine, tokenizer, options);
  generator.submit({.prompt = tokenizer.encode(prompt),
                    .on_done = [&](std::vector<Completion>& samples) { result = std::move(samples[0]); }});
  generator.drain();
  return result;
}

}  // namespace gpt2
