#include "generation/beam_search.hpp"

#include "engine/distribution.hpp"
#include "util/fail.hpp"
#include "util/system.hpp"

namespace gpt2 {
namespace {

struct Hypothesis {
  Completion completion{};
  float score = 0;  // The sum of its penalized log-probabilities. Once finished, it is divided by the length penalty.
};

/// A running beam extended by one token.
struct BeamCandidate {
  float score;
  std::size_t parent;
  Token token;
};

class BeamSearch {
 public:
  BeamSearch(Engine& engine, const Hooks& hooks, const Sequence& prompt)
      : engine_(engine), hooks_(hooks), params_(*prompt.params), sequences_(options_.beams) {
    // All beams share the prompt's KV cache.
    const std::size_t shared_count = prompt.prompt_size - 1;
    const SequenceInput input = prompt.create_input(shared_count - prompt.cache().size(), 0);
    if (!input.tokens.empty()) engine.forward({&input, 1}, hooks);
    for (Sequence& sequence : sequences_) {
      sequence.cache() = prompt.cache().fork(shared_count, shared_count + options_.max_tokens);
      sequence.tokens() = prompt.tokens();
      sequence.prompt_size = prompt.prompt_size;
      sequence.position_context = prompt.position_context;
    }
  }

  Completion run() {
    for (std::size_t length = 1; !running_.empty() && !is_converged(length - 1); ++length) {
      if (options_.is_cancelled && options_.is_cancelled()) {
        running_[0].completion.finish = FinishReason::cancelled;
        return running_[0].completion;
      }
      engine_.context().expect_passes(options_.max_tokens - length);
      advance_beams(find_top_candidates(), length);
    }
    return finished_.empty() ? Completion() : finished_[0].completion;
  }

 private:
  [[nodiscard]] float normalize_score(float score, std::size_t length) const {
    return score / std::pow(static_cast<float>(length), options_.length_penalty);
  }

  [[nodiscard]] TokenHistory get_history(std::size_t beam) const {
    return {sequences_[beam].tokens(), sequences_[beam].prompt_size};
  }

  /// Whether there is a finished hypothesis per beam, and the best running beam is not expected to replace one.
  [[nodiscard]] bool is_converged(std::size_t length) const {
    if (finished_.size() < options_.beams) return false;
    if (options_.early_stopping == EarlyStopping::never && options_.length_penalty > 0) length = options_.max_tokens;
    return options_.early_stopping == EarlyStopping::always ||
           normalize_score(running_[0].score, length) <= finished_.back().score;
  }

  /// Returns enough candidates that `beams` remain even if every EOS token is among them.
  std::vector<BeamCandidate> find_top_candidates() {
    std::vector<SequenceInput> inputs;
    for (const Sequence& sequence : std::span(sequences_).first(running_.size()))
      inputs.push_back(sequence.create_input(sequence.get_uncomputed_tokens().size(), 1));
    logits_ = engine_.compute_logits(engine_.forward(inputs, hooks_));

    const std::size_t candidate_count = std::max<std::size_t>(2, 1 + params_.eos_tokens.size()) * options_.beams;
    std::vector<std::vector<BeamCandidate>> candidates_by_beam(running_.size());
    const MatrixView all_scores = scores_.reshape(logits_.row_count, logits_.column_count);
    engine_.context().thread_pool().parallel_for(running_.size(), [&](std::size_t beam, std::size_t /*thread*/) {
      const Distribution distribution(engine_, logits_[beam]);
      const std::span<float> scores = all_scores[beam];
      for (std::size_t token = 0; token < scores.size(); ++token) scores[token] = distribution.logprob(token);
      params_.sampler.apply_penalties(scores, get_history(beam));
    });
    if (params_.sampler.has_logits_processor()) {
      const ReentrancyGuard guard(engine_);
      for (std::size_t beam = 0; beam < running_.size(); ++beam)
        params_.sampler.apply_logits_processor(all_scores[beam], get_history(beam));
    }
    engine_.context().thread_pool().parallel_for(running_.size(), [&](std::size_t beam, std::size_t /*thread*/) {
      const std::span<const float> scores = all_scores[beam];
      for (const std::size_t token : find_top_k_indices(scores, candidate_count)) {
        if (scores[token] > -INFINITY)
          candidates_by_beam[beam].push_back({running_[beam].score + scores[token], beam, static_cast<Token>(token)});
      }
    });
    std::vector<BeamCandidate> candidates;
    for (const auto& beam_candidates : candidates_by_beam)
      std::ranges::copy(beam_candidates, std::back_inserter(candidates));
    std::ranges::stable_sort(candidates, std::greater(), &BeamCandidate::score);
    candidates.resize(std::min(candidate_count, candidates.size()));
    return candidates;
  }

  void advance_beams(const std::vector<BeamCandidate>& candidates, std::size_t length) {
    std::vector<Hypothesis> next_running;
    std::vector<BeamCandidate> selected;
    for (std::size_t rank = 0; rank < candidates.size() && selected.size() < options_.beams; ++rank) {
      const auto [score, parent, token] = candidates[rank];
      Completion completion = running_[parent].completion;
      params_.append_token(token, params_.compute_logprobs(engine_, logits_[parent], token), completion);
      if (params_.is_eos(token)) completion.finish = FinishReason::eos;
      if (!params_.is_eos(token) && length < options_.max_tokens) {
        next_running.push_back({std::move(completion), score});
        selected.push_back(candidates[rank]);
      } else if (rank < options_.beams) {
        finished_.push_back({std::move(completion), normalize_score(score, length)});
      }
    }
    std::ranges::stable_sort(finished_, std::greater(), &Hypothesis::score);
    finished_.resize(std::min(finished_.size(), options_.beams));
    running_ = std::move(next_running);
    reorder_sequences(selected);
  }

  /// A beam's last child takes over its sequence. Each other child copies it into the sequence of a childless beam.
  void reorder_sequences(const std::vector<BeamCandidate>& selected) {
    std::vector<std::size_t> child_counts(sequences_.size());
    for (const BeamCandidate& candidate : selected) ++child_counts[candidate.parent];
    std::vector<Sequence> unused;
    for (std::size_t beam = 0; beam < sequences_.size(); ++beam) {
      if (child_counts[beam] == 0) unused.push_back(std::move(sequences_[beam]));
    }
    std::vector<Sequence> reordered;
    for (const BeamCandidate& candidate : selected) {
      Sequence& parent = sequences_[candidate.parent];
      if (--child_counts[candidate.parent] == 0) {
        reordered.push_back(std::move(parent));
      } else {
        const Sequence& child = reordered.emplace_back(std::move(unused.back()));
        unused.pop_back();
        // Copies only the rows after the common prefix.
        const std::size_t common_count =
            std::ranges::mismatch(child.tokens(), parent.tokens()).in1 - child.tokens().begin();
        child.cache().copy_from(parent.cache(), parent.cache().size(), std::min(common_count, child.cache().size()));
        child.tokens() = parent.tokens();
      }
      reordered.back().tokens().push_back(candidate.token);
    }
    std::ranges::move(unused, std::back_inserter(reordered));
    sequences_ = std::move(reordered);
  }

  Engine& engine_;
  const Hooks& hooks_;
  const SamplingParams& params_;
  const GenerateOptions& options_ = params_.options;
  std::vector<Sequence> sequences_;  // One per hypothesis in `running_`, and then the unused ones.
  std::vector<Hypothesis> running_ = std::vector<Hypothesis>(1);  // Best first.
  std::vector<Hypothesis> finished_;                              // Best first.
  MatrixView logits_;
  Matrix scores_;  // The penalized log-probabilities of `logits_`.
};

}  // namespace

void check_beam_search_fits(const Config& config, std::size_t prompt_size, const GenerateOptions& options) {
  if (options.max_tokens > config.context_length + 1 - prompt_size) {
    fail("a beam search cannot go past the context length: {} prompt tokens and {} new tokens exceed {}", prompt_size,
         options.max_tokens, config.context_length);
  }
  const auto required_bytes =
      static_cast<double>(KvCache::compute_size_bytes(config, prompt_size) +
                          options.beams * KvCache::compute_size_bytes(config, options.max_tokens));
  const auto available_bytes = static_cast<double>(get_available_memory());
  if (required_bytes > available_bytes) {
    fail("the KV caches of {} beams need {:.1f} GB, but {:.1f} GB is available; use fewer beams or fewer tokens",
         options.beams, required_bytes / 1e9, available_bytes / 1e9);
  }
}

Completion run_beam_search(Engine& engine, const Hooks& hooks, const Sequence& prompt) {
  return BeamSearch(engine, hooks, prompt).run();
}

}  // namespace gpt2
